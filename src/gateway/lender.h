/* One configuration's credentials and secrets, and what they mean for a request. It never changes, does no
 * I/O, and is safe from any thread. */
#pragma once

#include "gateway/policy.h"
#include "gateway/scrubber.h"
#include "wire/codec.h"

/* How many values that were replaced or withdrawn are still scrubbed. */
#define LENDER_RETIRED_MAX 16

typedef struct Lender Lender;

/* Copies `secrets`, which are NAME=value. `previous` may be NULL. */
Lender *lender_new(Policy *policy, StringList secrets, const Lender *previous);
Lender *lender_ref(Lender *lender);
void lender_unref(Lender *lender);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lender, lender_unref)

/* For all its secrets, made on first use; NULL if it has none. It lives as long as the lender. */
const Scrubber *lender_scrubber(Lender *lender);
bool lender_serves(const Lender *lender, const char *host, uint16_t port);

typedef struct {
    const char *host;
    uint16_t port;
    bool tls;
    const char *method, *target;
} RequestLine;

/* Starts zeroed. */
typedef struct {
    /* The host has a secret: the guest's own credentials stay behind, and the response is scrubbed. */
    bool guarded;
    HttpHeaders headers;     /* to add; none if no credential covers the request */
    GPtrArray *secret_names; /* that they hold, or NULL */
} Loan;

void loan_clear(Loan *loan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Loan, loan_clear)

/* Fails with FORBIDDEN and the reason, in words for the guest, if the request must not be sent. */
bool lender_judge(const Lender *lender, const RequestLine *request, Loan *loan, GError **error);
/* Whether a header of this name, from the guest, must stay behind. */
bool lender_withholds(const Lender *lender, const char *host, const Loan *loan, const char *name);
