#include "base/text.h"
#include "cli/admin.h"
#include "gateway/policy.h"

#include <stdio.h>

#define HOSTS "hosts"
#define EXEMPTIONS "tls_interception_exemptions"
#define PUBLIC_PORTS "public_ports"
#define ROW_FORMAT "%-12s  %s\n"

typedef struct {
    char **hosts, **exemptions;
    char *public_ports;
} CeilingFlags;

static void ceiling_flags_clear(CeilingFlags *flags)
{
    g_strfreev(flags->hosts);
    g_strfreev(flags->exemptions);
    g_free(flags->public_ports);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CeilingFlags, ceiling_flags_clear)

static bool set_list(json_t *changes, const char *key, const char *option, char **given, GError **error)
{
    if (!given)
        return true;
    g_autofree char *text = g_strjoinv(",", given);
    if (g_str_equal(text, "any"))
        return json_object_set_new(changes, key, json_null()) == 0;
    g_autoptr(GArray) rules = rule_parse_list(g_str_equal(text, "none") ? "" : text, error);
    if (!rules)
        return fail_prefix(error, "%s", option);
    json_t *list = json_array();
    for (guint i = 0; i < rules->len; i++) {
        g_autofree char *rule = rule_format(&g_array_index(rules, Rule, i));
        json_array_append_new(list, json_string(rule));
    }
    return json_object_set_new(changes, key, list) == 0;
}

/* `sets` says whether the action takes options. */
static json_t *read_changes(const CeilingFlags *flags, bool sets, GError **error)
{
    g_autoptr(json_t) changes = json_object();
    if (!set_list(changes, HOSTS, "--hosts", flags->hosts, error) ||
        !set_list(changes, EXEMPTIONS, "--exemptions", flags->exemptions, error))
        return NULL;
    if (flags->public_ports && !g_strv_contains((const char *[]){ "yes", "no", NULL }, flags->public_ports))
        return fail_null(error, BERTH_ERROR_INVALID, "--public-ports takes yes or no");
    if (flags->public_ports)
        json_object_set_new(changes, PUBLIC_PORTS, json_boolean(g_str_equal(flags->public_ports, "yes")));
    if (sets != (json_object_size(changes) > 0))
        return fail_null(error, BERTH_ERROR_INVALID,
                         "to change the ceiling, give `set` and at least one of its options; see `berth "
                         "admin ceiling --help`");
    return g_steal_pointer(&changes);
}

static void print_list(const char *label, const json_t *list)
{
    if (json_array_size(list) == 0)
        printf(ROW_FORMAT, label, json_is_array(list) ? "none" : "any");
    for (size_t i = 0; i < json_array_size(list); i++) {
        g_autofree char *text = text_printable(json_string_value(json_array_get(list, i)) ?: "");
        printf(ROW_FORMAT, i == 0 ? label : "", text);
    }
}

static void print_ceiling(const json_t *ceiling)
{
    print_list("hosts", json_object_get(ceiling, HOSTS));
    print_list("exemptions", json_object_get(ceiling, EXEMPTIONS));
    printf(ROW_FORMAT, "public ports", json_is_true(json_object_get(ceiling, PUBLIC_PORTS)) ? "yes" : "no");
}

static int show(const Admin *admin, GError **error)
{
    g_autoptr(json_t) none = read_changes(admin->flags, false, error);
    return admin_show(admin, none ? admin_org_call(admin, "GET", "/ceiling", NULL, error) : NULL,
                      print_ceiling);
}

static int set(const Admin *admin, GError **error)
{
    g_autoptr(json_t) changes = read_changes(admin->flags, true, error);
    g_autoptr(json_t) ceiling = changes ? admin_org_call(admin, "GET", "/ceiling", NULL, error) : NULL;
    if (!ceiling)
        return CLI_FAILED;
    json_object_update(ceiling, changes);
    return admin_show(admin, admin_org_call(admin, "PUT", "/ceiling", ceiling, error), print_ceiling);
}

static int clear(const Admin *admin, GError **error)
{
    g_autoptr(json_t) none = read_changes(admin->flags, false, error);
    return admin_show(admin, none ? admin_org_call(admin, "PUT", "/ceiling", none, error) : NULL,
                      print_ceiling);
}

static int ceiling_main(CliCall *call, GError **error)
{
    static const AdminAction actions[] = {
        { "", 0, 0, show }, { "set", 0, 0, set }, { "clear", 0, 0, clear }, { 0 }
    };
    g_auto(CeilingFlags) flags = { 0 };
    const GOptionEntry options[] = {
        { "hosts", 0, 0, CLI_ARG_TEXTS, &flags.hosts, "set: what a policy can allow; or any, or none",
          "RULES" },
        { "exemptions", 0, 0, CLI_ARG_TEXTS, &flags.exemptions,
          "set: whose TLS can go unread; or any, or none", "HOSTS" },
        { "public-ports", 0, 0, CLI_ARG_TEXT, &flags.public_ports, "set: whether a port can be public",
          "yes|no" },
        G_OPTION_ENTRY_NULL,
    };
    return admin_run(call, &(AdminGroup){ actions, options, &flags, .takes_org = true }, error);
}

const CliCommand cli_admin_ceiling = {
    .name = "admin ceiling",
    .operands = "[set | clear]",
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Show or change the most that an organization's policies can allow",
    .details = "`set` replaces the parts that are given, and `clear` lifts them all. Both take an\n"
               "admin's key, and apply at once to running sandboxes and builds.\n",
    .examples = "berth admin ceiling set --hosts '@packages,*.example.com' --public-ports no\n"
                "berth admin ceiling set --exemptions none\n",
    .main = ceiling_main,
};
