#include "cli/admin.h"
#include "cli/remote_lookup.h"
#include "cli/values.h"

#include <stdio.h>

#define TARGET "/v1/admin/organizations"
#define ROW_FORMAT "%-24s  %-9s  %s\n"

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
    if (!value_set_text(request, "name", "the name", admin->operands[0], error))
        return CLI_FAILED;
    return admin_show(admin, remote_call(admin->remote, ctx_background(), "POST", TARGET, request, error),
                      print_id);
}

static int list(const Admin *admin, GError **error)
{
    return admin_show(admin, lookup_list(admin->remote, ctx_background(), TARGET, error), print_table);
}

static const AdminAction actions[] = {
    { "create", 1, 1, create },
    { "ls", 0, 0, list },
    { 0 },
};

static int org_main(CliCall *call, GError **error)
{
    return admin_run(call, &(AdminGroup){ actions }, error);
}

const CliCommand cli_admin_org = {
    .name = "admin org",
    .operands = "create NAME | ls",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Create and list organizations",
    .details = "Each organization has sandboxes, snapshots, templates, secrets and keys of its\n"
               "own, and sees nothing of the others'. This takes an operator's key.\n",
    .examples = "berth admin org create acme\n"
                "berth admin api-key create alice --org acme --role admin\n",
    .main = org_main,
};
