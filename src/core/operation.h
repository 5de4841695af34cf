/* Runs one lifecycle operation: records it, waits for the sandbox's turn, does the work on a thread of its
 * own, and records the outcome together with the sandbox's new row. For the files of src/core. */
#pragma once

#include "catalog/operations.h"
#include "core/sandbox.h"

typedef struct {
    Core *core;
    Sandbox *sandbox;
    SandboxRow *draft;     /* the sandbox's row, for the work to change */
    bool metadata_changed; /* in the draft */
} Operation;

/* The work ends by calling operation_succeed(), or fails. Its Ctx ends when the core closes and, unless it
 * is itself the delete, when the sandbox is doomed. After a failure the draft is recorded as it stands. */
typedef bool OperationWork(Operation *operation, const Ctx *ctx, void *data, GError **error);

typedef struct {
    OperationKind kind;
    OperationWork *work;
    void *data; /* taken */
    GDestroyNotify free_data;
} OperationPlan;

/* Fails if the operation is refused, and its work then never runs. Otherwise it waits as lifecycle.h says.
 * A create also inserts the sandbox's row, and a delete dooms the sandbox. */
OperationRow *operation_run(Core *core, const Ctx *ctx, Sandbox *sandbox, OperationPlan plan, GError **error);

/* Records the draft, and shows it to callers. */
bool operation_save(Operation *operation, GError **error);
/* The same, and the operation's success, in one transaction. For a delete, the row is deleted instead. */
bool operation_succeed(Operation *operation, GError **error);

/* Sets the fields of an operation that has ended: with `failure`, or else leaving its sandbox in `state`. */
void operation_row_end(OperationRow *row, const GError *failure, const char *state);
