/* E2B's `network` object, to and from a Policy and the Terms. There allow beats deny, all else is allowed,
 * and only hosts with header rules are intercepted. */
#pragma once

#include "catalog/terms.h"
#include "gateway/policy.h"

/* `network` may be NULL. Fails with INVALID, WRONG_SHAPE or UNSUPPORTED. */
Policy *e2b_network_read_egress(const json_t *network, Wish internet, GError **error);
bool e2b_network_read_ingress(const json_t *network, Terms *terms, GError **error);
/* From the object that has allow_internet_access. */
bool e2b_network_read_wish(const json_t *body, Wish *internet, GError **error);

json_t *e2b_network_json(const Policy *policy, const Terms *terms);
