#include "cli/admin.h"

#include <stdio.h>

/* A large store takes hours to read. */
#define STORE_TIMEOUT_MS (7 * MS_PER_DAY)

static long long count_of(const json_t *report, const char *key)
{
    return json_integer_value(json_object_get(report, key));
}

static void print_check(const json_t *report)
{
    listing_print_problems(report);
    g_autofree char *size = listing_size(report, "size_bytes");
    printf("checked: %lld roots, %lld chunks, %lld packs, %s; problems: %lld\n", count_of(report, "roots"),
           count_of(report, "chunks"), count_of(report, "packs"), size, count_of(report, "problem_count"));
    if (count_of(report, "locked_roots") > 0)
        cli_say("%lld roots were not checked, since their encryption keys are revoked or unavailable",
                count_of(report, "locked_roots"));
}

static void print_collection(const json_t *report)
{
    g_autofree char *freed = listing_size(report, "freed_bytes");
    g_autofree char *stored = listing_size(report, "stored_bytes");
    printf("removed: %lld chunks, %lld packs; rewritten: %lld packs; freed: %s; stored: %s\n",
           count_of(report, "chunks_removed"), count_of(report, "packs_removed"),
           count_of(report, "packs_rewritten"), freed, stored);
}

static json_t *call_store(const Admin *admin, const char *target, GError **error)
{
    admin->remote->call_timeout_ms = STORE_TIMEOUT_MS;
    return remote_call(admin->remote, ctx_background(), "POST", target, NULL, error);
}

static int check(const Admin *admin, GError **error)
{
    json_t *report = call_store(admin, "/v1/admin/store:check", error);
    bool is_sound = json_is_true(json_object_get(report, "ok"));
    return admin_show(admin, report, print_check) ?: !is_sound;
}

static int collect(const Admin *admin, GError **error)
{
    return admin_show(admin, call_store(admin, "/v1/admin/store:collect", error), print_collection);
}

static int store_main(CliCall *call, GError **error)
{
    static const AdminAction actions[] = { { "check", 0, 0, check }, { "collect", 0, 0, collect }, { 0 } };
    return admin_run(call, &(AdminGroup){ actions }, error);
}

const CliCommand cli_admin_store = {
    .name = "admin store",
    .operands = "check | collect",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Verify the store of snapshots, or clear deleted data from it",
    .details = "`check` reads and authenticates all that is in use, names each problem, and\n"
               "exits with 1 if there is any. `collect` removes deleted data now. Sandboxes\n"
               "run on meanwhile. With no server running, it starts one for as long as needed.\n",
    .examples = "berth admin store check\n"
                "berth admin store collect --data-dir /var/lib/berth\n",
    .main = store_main,
};
