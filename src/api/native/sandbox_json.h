/* Sandboxes, snapshots and operations as clients see them. */
#pragma once

#include "api/native/request.h"
#include "catalog/operations.h"
#include "catalog/snapshots.h"
#include "gateway/policy.h"

json_t *resources_json(const Resources *resources);
json_t *sandbox_json(const SandboxRow *row);
json_t *snapshot_json(const SnapshotRow *row);
json_t *operation_json(const OperationRow *row);
/* Takes what a lifecycle call returned, and answers 202 unless that is NULL. */
bool reply_accepted(Request *request, OperationRow *returned);
/* The same, with the warnings about the policy that the request gave, unless that is NULL. */
bool reply_accepted_policy(Request *request, OperationRow *returned, const Policy *policy);
json_t *warnings_json(const Policy *policy);
