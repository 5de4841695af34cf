/* `berth admin quota` and `berth admin usage`. */
#include "catalog/quotas.h"
#include "cli/admin.h"
#include "cli/remote_lookup.h"
#include "cli/values.h"

#include <stdio.h>
#include <string.h>

#define SECONDS_PER_HOUR 3600.0
#define MIB_PER_GIB 1024.0
#define USE_FORMAT "%-20s  %12s  %12s\n"

static const char *const option_names[QUOTA_COUNT] = {
    [QUOTA_SANDBOXES] = "--sandboxes",      [QUOTA_VCPUS] = "--vcpus",
    [QUOTA_MEMORY_MIB] = "--memory",        [QUOTA_STORAGE_MIB] = "--storage",
    [QUOTA_REQUESTS_PER_SECOND] = "--rate",
};

typedef struct {
    char *values[QUOTA_COUNT];
} QuotaFlags;

static void quota_flags_clear(QuotaFlags *flags)
{
    for (size_t i = 0; i < QUOTA_COUNT; i++)
        g_free(flags->values[i]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QuotaFlags, quota_flags_clear)

static json_t *parse_quota(Quota quota, const char *text, GError **error)
{
    gint64 number;
    uint32_t mib;
    if (g_str_equal(text, "unlimited"))
        return json_null();
    if ((quota == QUOTA_MEMORY_MIB || quota == QUOTA_STORAGE_MIB) && !g_str_equal(text, "0"))
        return value_parse_mib(option_names[quota], text, &mib, error) ? json_integer(mib) : NULL;
    if (!g_ascii_string_to_signed(text, 10, 0, G_MAXINT64, &number, NULL))
        return fail_null(error, BERTH_ERROR_INVALID, "%s: '%s' is not a whole number, or \"unlimited\"",
                         option_names[quota], text);
    return json_integer(number);
}

static json_t *read_changes(const QuotaFlags *flags, GError **error)
{
    g_autoptr(json_t) changes = json_object();
    for (Quota i = 0; i < QUOTA_COUNT; i++)
        if (flags->values[i] &&
            json_object_set_new(changes, quota_names[i], parse_quota(i, flags->values[i], error)) != 0)
            return NULL;
    return g_steal_pointer(&changes);
}

static char *number_text(const json_t *number, const char *otherwise)
{
    return json_is_integer(number) ? g_strdup_printf("%" JSON_INTEGER_FORMAT, json_integer_value(number))
                                   : g_strdup(otherwise);
}

static void print_quotas(const json_t *quotas)
{
    for (size_t i = 0; i < QUOTA_COUNT; i++) {
        g_autofree char *most = number_text(json_object_get(quotas, quota_names[i]), "unlimited");
        printf("%-20s  %s\n", quota_names[i], most);
    }
}

static int show_or_set(const Admin *admin, bool sets, GError **error)
{
    g_autoptr(json_t) changes = read_changes(admin->flags, error);
    if (!changes)
        return CLI_FAILED;
    if (sets != (json_object_size(changes) > 0))
        return cli_fail(
            error, BERTH_ERROR_INVALID,
            "to change quotas, give `set` and at least one of its options; see `berth admin quota --help`");
    return admin_show(admin,
                      admin_org_call(admin, sets ? "PATCH" : "GET", "/quotas", sets ? changes : NULL, error),
                      print_quotas);
}

static int show(const Admin *admin, GError **error)
{
    return show_or_set(admin, false, error);
}

static int set(const Admin *admin, GError **error)
{
    return show_or_set(admin, true, error);
}

static int quota_main(CliCall *call, GError **error)
{
    static const AdminAction actions[] = { { "", 0, 0, show }, { "set", 0, 0, set }, { 0 } };
    g_auto(QuotaFlags) flags = { 0 };
    char **values = flags.values;
    const GOptionEntry options[] = {
        { "sandboxes", 0, 0, CLI_ARG_TEXT, &values[QUOTA_SANDBOXES], "set: sandboxes in any state", "N" },
        { "vcpus", 0, 0, CLI_ARG_TEXT, &values[QUOTA_VCPUS], "set: vCPUs of its machines together", "N" },
        { "memory", 0, 0, CLI_ARG_TEXT, &values[QUOTA_MEMORY_MIB], "set: their memory", "SIZE" },
        { "storage", 0, 0, CLI_ARG_TEXT, &values[QUOTA_STORAGE_MIB], "set: its share of the store", "SIZE" },
        { "rate", 0, 0, CLI_ARG_TEXT, &values[QUOTA_REQUESTS_PER_SECOND], "set: requests a second", "N" },
        G_OPTION_ENTRY_NULL,
    };
    return admin_run(call, &(AdminGroup){ actions, options, &flags, .takes_org = true }, error);
}

static double figure(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void print_days(const json_t *days)
{
    printf("\n%-10s  %8s  %10s  %13s  %10s  %10s\n", "DATE", "STARTS", "REQUESTS", "MACHINE HOURS",
           "VCPU HOURS", "GIB HOURS");
    for (size_t i = 0; i < json_array_size(days); i++) {
        const json_t *day = json_array_get(days, i);
        g_autofree char *date = listing_text(day, "date");
        printf("%-10s  %8.0f  %10.0f  %13.2f  %10.2f  %10.2f\n", date, figure(day, "starts"),
               figure(day, "requests"), figure(day, "machine_seconds") / SECONDS_PER_HOUR,
               figure(day, "vcpu_seconds") / SECONDS_PER_HOUR,
               figure(day, "memory_mib_seconds") / SECONDS_PER_HOUR / MIB_PER_GIB);
    }
}

static void print_usage(const json_t *usage)
{
    printf(USE_FORMAT, "RESOURCE", "USED", "QUOTA");
    g_autoptr(json_t) storage_mib =
        json_integer(json_integer_value(json_object_get(usage, "storage_bytes")) >> 20);
    for (Quota i = 0; i < QUOTA_COUNT; i++) {
        const char *name = quota_names[i];
        g_autofree char *used =
            number_text(i == QUOTA_STORAGE_MIB ? storage_mib : json_object_get(usage, name), "-");
        g_autofree char *most =
            number_text(json_object_get(json_object_get(usage, "quotas"), name), "unlimited");
        printf(USE_FORMAT, name, used, most);
    }
    print_days(json_object_get(usage, "days"));
}

static json_t *fetch_usage(const Admin *admin, GError **error)
{
    const char *days = *(char **)admin->flags;
    g_autoptr(GString) rest = g_string_new("/usage");
    if (days)
        url_append_param(rest, "days", days);
    return admin_org_call(admin, "GET", rest->str, NULL, error);
}

static int show_usage(const Admin *admin, GError **error)
{
    return admin_show(admin, fetch_usage(admin, error), print_usage);
}

static void print_all(const json_t *all)
{
    printf("%-24s  %9s  %6s  %10s  %9s  %10s\n", "ORGANIZATION", "SANDBOXES", "VCPUS", "MEMORY MIB",
           "STORAGE", "VCPU HOURS");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *usage = json_array_get(all, i), *days = json_object_get(usage, "days");
        double vcpu_seconds = 0;
        for (size_t j = 0; j < json_array_size(days); j++)
            vcpu_seconds += figure(json_array_get(days, j), "vcpu_seconds");
        g_autofree char *name = listing_text(usage, "organization");
        g_autofree char *storage = listing_size(usage, "storage_bytes");
        printf("%-24s  %9.0f  %6.0f  %10.0f  %9s  %10.2f\n", name, figure(usage, "sandboxes"),
               figure(usage, "vcpus"), figure(usage, "memory_mib"), storage, vcpu_seconds / SECONDS_PER_HOUR);
    }
}

static int list_usage(const Admin *admin, GError **error)
{
    g_autoptr(json_t) orgs = lookup_list(admin->remote, ctx_background(), "/v1/admin/organizations", error);
    g_autoptr(json_t) all = json_array();
    Admin each = *admin;
    for (size_t i = 0; i < json_array_size(orgs); i++) {
        each.org = json_text(json_array_get(orgs, i), "id");
        g_autoptr(GError) failure = NULL;
        /* One may have been deleted since it was listed. */
        if (json_array_append_new(all, fetch_usage(&each, &failure)) != 0 &&
            !error_is(failure, BERTH_ERROR_NOT_FOUND))
            return cli_fail(error, error_code(failure), "%s", failure->message);
    }
    return orgs ? admin_show(admin, g_steal_pointer(&all), print_all) : CLI_FAILED;
}

static int usage_main(CliCall *call, GError **error)
{
    static const AdminAction actions[] = { { "", 0, 0, show_usage }, { "ls", 0, 0, list_usage }, { 0 } };
    g_autofree char *days = NULL;
    const GOptionEntry options[] = {
        { "days", 0, 0, CLI_ARG_TEXT, &days, "Go back this many days, and not 30", "N" },
        G_OPTION_ENTRY_NULL,
    };
    return admin_run(call, &(AdminGroup){ actions, options, &days, .takes_org = true }, error);
}

const CliCommand cli_admin_quota = {
    .name = "admin quota",
    .operands = "[set]",
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Show or change what an organization may use",
    .details = "`set` changes only the quotas that are given, and takes an operator's key. Any can\n"
               "be \"unlimited\". Lowering one stops and deletes nothing.\n",
    .examples = "berth admin quota set --org acme --sandboxes 100 --memory 64g --rate 50\n"
                "berth admin quota set --org acme --rate unlimited\n",
    .main = quota_main,
};

const CliCommand cli_admin_usage = {
    .name = "admin usage",
    .operands = "[ls]",
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Show what an organization uses now, and has used each day",
    .details = "`ls` gives a line for each organization, and takes an operator's key.\n",
    .examples = "berth admin usage --org acme --days 7\n"
                "berth admin usage ls --json\n",
    .main = usage_main,
};
