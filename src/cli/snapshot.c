#include "cli/cli.h"
#include "cli/each.h"
#include "cli/listing.h"
#include "cli/remote_sandbox.h"
#include "cli/remote_snapshot.h"

#include <stdio.h>

#define ROW_FORMAT "%-13s  %-12s  %-10s  %-4s  %-9s  %-9s  %-9s  %s\n"

static void print_row(const json_t *snapshot)
{
    g_autofree char *id = listing_short_id(snapshot, "id");
    g_autofree char *sandbox = listing_short_id(snapshot, "sandbox_id");
    const char *kind = json_is_true(json_object_get(snapshot, "rolling")) ? "rolling" : "checkpoint";
    g_autofree char *type = listing_text(snapshot, "snapshot_type");
    g_autofree char *size = listing_size(snapshot, "size_bytes");
    g_autofree char *created = listing_time(snapshot, "created_at");
    g_autofree char *expires = listing_time(snapshot, "expires_at");
    g_autofree char *label = listing_text(snapshot, "label");
    printf(ROW_FORMAT, id, sandbox, kind, type, size, created, expires, label);
}

static void print_table(const json_t *snapshots)
{
    printf(ROW_FORMAT, "ID", "SANDBOX", "KIND", "TYPE", "ADDED", "CREATED", "EXPIRES", "LABEL");
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        print_row(json_array_get(snapshots, i));
}

/* `reference` may be NULL. */
static int list(const char *data_dir, const char *reference, const ListingMode *mode, GError **error)
{
    const Ctx *ctx = ctx_background();
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx, error);
    g_autofree char *id = remote && reference ? remote_sandbox_resolve(remote, ctx, reference, error) : NULL;
    if (!remote || (reference && !id))
        return CLI_FAILED;
    g_autoptr(json_t) snapshots = remote_snapshot_list(remote, ctx, id, error);
    if (!snapshots)
        return CLI_FAILED;
    listing_print(snapshots, mode, print_table);
    return 0;
}

static bool remove_one(Remote *remote, const char *reference, const void *data, GError **error)
{
    g_autofree char *id = remote_snapshot_resolve(remote, ctx_background(), NULL, reference, error);
    return id && remote_snapshot_delete(remote, ctx_background(), id, error);
}

static int snapshot_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    ListingMode mode = { 0 };
    gboolean force = FALSE;
    const GOptionEntry options[] = {
        { "quiet", 'q', 0, G_OPTION_ARG_NONE, &mode.quiet, "ls: print only the ids", NULL },
        { "json", 0, 0, G_OPTION_ARG_NONE, &mode.json, "ls: print them whole, as a JSON array", NULL },
        { "force", 'f', 0, G_OPTION_ARG_NONE, &force, "rm: one that does not exist is no error", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    const char *action = call->operands[0];
    if (g_str_equal(action, "ls") && call->operand_count <= 2)
        return list(data_dir, call->operands[1], &mode, error);
    if (g_str_equal(action, "rm") && call->operand_count >= 2)
        return each_operand(data_dir, call->operands + 1, force, remove_one, NULL, error);
    return cli_fail(error, BERTH_ERROR_INVALID,
                    "`berth snapshot` takes %s; `berth checkpoint` makes a snapshot",
                    call->command->operands);
}

const CliCommand cli_snapshot = {
    .name = "snapshot",
    .operands = "ls [SANDBOX] | rm SNAPSHOT...",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "List snapshots, newest first, or delete them",
    .details = "SNAPSHOT is a label, an id, or the start of an id.\n",
    .examples = "berth snapshot ls dev\n"
                "berth snapshot rm before-upgrade snap_9c41\n",
    .main = snapshot_main,
};
