#include "cli/admin.h"
#include "cli/remote_lookup.h"
#include "cli/values.h"

#include <stdio.h>

#define TARGET "/v1/admin/organizations"
#define DELETE_TIMEOUT_MS MS_PER_HOUR
#define ROW_FORMAT "%-24s  %-9s  %s\n"

typedef struct {
    char *provider, *key;
    gboolean yes;
} OrgFlags;

static void org_flags_clear(OrgFlags *flags)
{
    g_free(flags->provider);
    g_free(flags->key);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OrgFlags, org_flags_clear)

static void print_table(const json_t *orgs)
{
    printf(ROW_FORMAT, "NAME", "CREATED", "ID");
    for (size_t i = 0; i < json_array_size(orgs); i++) {
        const json_t *org = json_array_get(orgs, i);
        g_autofree char *name = listing_text(org, "name");
        g_autofree char *created = listing_time(org, "created_at");
        g_autofree char *id = listing_text(org, "id");
        printf(ROW_FORMAT, name, created, id);
    }
}

static void print_id(const json_t *org)
{
    g_autofree char *id = listing_text(org, "id");
    puts(id);
}

static int create(const Admin *admin, GError **error)
{
    g_autoptr(json_t) request = json_object();
    g_autoptr(json_t) key = json_object();
    const OrgFlags *flags = admin->flags;
    if (flags->key && !flags->provider)
        return cli_fail(error, BERTH_ERROR_INVALID, "--key needs --key-provider");
    if (!value_set_text(request, "name", "the name", admin->operands[0], error) ||
        !value_set_text(key, "provider", "--key-provider", flags->provider, error) ||
        !value_set_text(key, "key", "--key", flags->key, error))
        return CLI_FAILED;
    if (flags->provider)
        json_object_set(request, "encryption_key", key);
    return admin_show(admin, remote_call(admin->remote, ctx_background(), "POST", TARGET, request, error),
                      print_id);
}

static int list(const Admin *admin, GError **error)
{
    return admin_show(admin, lookup_list(admin->remote, ctx_background(), TARGET, error), print_table);
}

static int remove_org(const Admin *admin, GError **error)
{
    const OrgFlags *flags = admin->flags;
    if (!flags->yes)
        return cli_fail(
            error, BERTH_ERROR_INVALID,
            "this destroys the organization's key and all its data, for good; add --yes to go on");
    Admin named = *admin;
    named.org = admin->operands[0];
    admin->remote->call_timeout_ms = DELETE_TIMEOUT_MS;
    return admin_show(admin, admin_org_call(&named, "DELETE", "", NULL, error), print_id);
}

static const AdminAction actions[] = {
    { "create", 1, 1, create },
    { "ls", 0, 0, list },
    { "rm", 1, 1, remove_org },
    { 0 },
};

static int org_main(CliCall *call, GError **error)
{
    g_auto(OrgFlags) flags = { 0 };
    const GOptionEntry options[] = {
        { "key-provider", 0, 0, CLI_ARG_TEXT, &flags.provider, "create: its encryption key's provider",
          "NAME" },
        { "key", 0, 0, CLI_ARG_TEXT, &flags.key, "create: that provider's key", "KEY" },
        { "yes", 0, 0, G_OPTION_ARG_NONE, &flags.yes, "rm: destroy all of its data", NULL },
        G_OPTION_ENTRY_NULL,
    };
    return admin_run(call, &(AdminGroup){ actions, options, &flags }, error);
}

const CliCommand cli_admin_org = {
    .name = "admin org",
    .operands = "create NAME | ls | rm NAME",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Create, list and delete organizations",
    .details = "Each organization has sandboxes, snapshots, templates, secrets and keys of its\n"
               "own, and sees nothing of the others'. This takes an operator's key.\n",
    .examples = "berth admin org create acme\n"
                "berth admin api-key create alice --org acme --role admin\n",
    .main = org_main,
};
