/* Sandboxes and operations as clients see them. */
#pragma once

#include "catalog/operations.h"

json_t *sandbox_json(const SandboxRow *row);
json_t *operation_json(const OperationRow *row);
/* The body of a lifecycle call's 202. */
json_t *operation_accepted_json(const OperationRow *row);
