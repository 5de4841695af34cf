/* What the operator lets any tenant reach. It stands above every policy. Does no I/O. */
#pragma once

#include "gateway/dialer.h"

/* The field of a FORBIDDEN error from here. */
#define RULE_OPERATOR "operator"

typedef struct {
    GArray *allow_private, *deny; /* of Rule */
    uint16_t api_port;
} Reach;

/* Fails with INVALID, naming the setting. Clear it in either case. */
bool reach_init(Reach *reach, const DialerSettings *settings, GError **error);
void reach_clear(Reach *reach);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reach, reach_clear)

/* Judges the target by its name, and by one of its addresses unless that is NULL. `is_own` says that this
 * host answers for the address. Fails with FORBIDDEN. */
bool reach_check(const Reach *reach, const DialTarget *target, const IpAddress *address, bool is_own,
                 GError **error);
bool ip_address_is_public(const IpAddress *address);
