/* E2B's snapshots are checkpoints. One that has a name is also made a template of that name. */
#pragma once

#include "api/e2b/call.h"

/* Deletes the checkpoints from which this template was made. */
bool e2b_snapshots_forget(const E2bCall *call, const char *template_name, GError **error);
