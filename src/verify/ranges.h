/* Internal addresses and the operator's deny list, put to the function that gateways ask before they dial. No
 * packet is sent. */
#pragma once

#include "verify/report.h"

/* Fails with INVALID for a bad setting. */
bool ranges_check(const Config *config, json_t *report, GError **error);
