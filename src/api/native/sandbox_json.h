/* Sandboxes, snapshots and operations as clients see them. */
#pragma once

#include "api/native/request.h"
#include "catalog/operations.h"
#include "catalog/snapshots.h"

json_t *sandbox_json(const SandboxRow *row);
json_t *snapshot_json(const SnapshotRow *row);
json_t *operation_json(const OperationRow *row);
/* Takes what a lifecycle call returned, and answers 202 unless that is NULL. */
bool reply_accepted(Request *request, OperationRow *returned);
