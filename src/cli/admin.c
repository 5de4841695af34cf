#include "base/text.h"
#include "cli/cli.h"
#include "cli/listing.h"
#include "cli/remote.h"

#include <stdio.h>

/* A large store takes hours to read. */
#define STORE_TIMEOUT_MS (7 * MS_PER_DAY)

static long long count_of(const json_t *report, const char *key)
{
    return json_integer_value(json_object_get(report, key));
}

static void print_check(const json_t *report)
{
    const json_t *problems = json_object_get(report, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        g_autofree char *line = text_printable(json_string_value(json_array_get(problems, i)) ?: "");
        puts(line);
    }
    g_autofree char *size = listing_size(report, "size_bytes");
    printf("checked: %lld roots, %lld chunks, %lld packs, %s; problems: %lld\n", count_of(report, "roots"),
           count_of(report, "chunks"), count_of(report, "packs"), size, count_of(report, "problem_count"));
}

static void print_collection(const json_t *report)
{
    g_autofree char *freed = listing_size(report, "freed_bytes");
    g_autofree char *stored = listing_size(report, "stored_bytes");
    printf("removed: %lld chunks, %lld packs; rewritten: %lld packs; freed: %s; stored: %s\n",
           count_of(report, "chunks_removed"), count_of(report, "packs_removed"),
           count_of(report, "packs_rewritten"), freed, stored);
}

static json_t *call_store(const char *data_dir, const char *verb, GError **error)
{
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_OR_REOPEN, ctx_background(), error);
    if (!remote)
        return NULL;
    remote->call_timeout_ms = STORE_TIMEOUT_MS;
    g_autofree char *target = g_strconcat("/v1/admin/store:", verb, NULL);
    return remote_call(remote, ctx_background(), "POST", target, NULL, error);
}

static int admin_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    gboolean json = FALSE;
    const GOptionEntry options[] = {
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print the report as JSON", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    const char *verb = call->operands[1];
    bool checks = g_str_equal(verb, "check");
    if (!g_str_equal(call->operands[0], "store") || (!checks && !g_str_equal(verb, "collect")))
        return cli_fail(
            error, BERTH_ERROR_INVALID,
            "unknown action '%s %s'; try `berth admin store check` or `berth admin store collect`",
            call->operands[0], verb);

    g_autoptr(json_t) report = call_store(data_dir, verb, error);
    if (!report)
        return CLI_FAILED;
    if (json)
        json_print(report);
    else if (checks)
        print_check(report);
    else
        print_collection(report);
    return checks && !json_is_true(json_object_get(report, "ok"));
}

const CliCommand cli_admin = {
    .name = "admin",
    .operands = "store check|collect",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Verify the store of snapshots, or clear deleted data from it",
    .details = "`check` reads and authenticates all that is in use, names each problem, and\n"
               "exits with 1 if there is any. `collect` removes deleted data now. Sandboxes\n"
               "run on meanwhile. With no server running, it starts one for as long as needed.\n",
    .examples = "berth admin store check\n"
                "berth admin store collect --data-dir /var/lib/berth\n",
    .main = admin_main,
};
