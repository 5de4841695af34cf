/* Whether a connection may be made, by the sandbox's policy and the operator's rules together. Sends nothing
 * and does not wait. */
#pragma once

#include "gateway/dialer.h"
#include "gateway/policy.h"

typedef struct {
    HostName host; /* the name that the guest looked up, or else the text of `address` */
    bool is_name;
    IpAddress address; /* that the guest dialled */
    uint16_t port;
} Destination;

typedef struct {
    char *rule;    /* as in Decision, as is `allowable` */
    char *refusal; /* NULL if it is allowed */
    bool allowable;
    bool by_default, reaches_private; /* for the DialTarget */
} Verdict;

void verdict_clear(Verdict *verdict);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Verdict, verdict_clear)

/* A refusal that no rule made. */
Verdict verdict_refuse(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* From a Dialer's error. */
Verdict verdict_from_error(const GError *error);
/* `resolved` is an address of the name, or NULL while none is known. */
Verdict verdict_reach(const Policy *policy, const Dialer *dialer, const Destination *destination,
                      const IpAddress *resolved);
/* What to dial for a destination that the verdict allows. It borrows the destination. */
DialTarget verdict_target(const Verdict *verdict, const Destination *destination);
/* The policy's say on an address of a name that it allows. Fails with FORBIDDEN, as a Dialer does. */
bool verdict_check_resolved(const Policy *policy, const Destination *destination, const IpAddress *resolved,
                            GError **error);
/* Whether a connection to some port of the name might be allowed. */
bool verdict_might_allow(const Policy *policy, const char *name);
