#include "base/text.h"
#include "cli/admin.h"
#include "cli/remote_lookup.h"
#include "cli/values.h"

#include <stdio.h>

#define TARGET "/v1/admin/profiles"
#define ROW_FORMAT "%-16s  %-8s  %s\n"

static void print_table(const json_t *profiles)
{
    printf(ROW_FORMAT, "NAME", "SOURCE", "RULES");
    for (size_t i = 0; i < json_array_size(profiles); i++) {
        const json_t *profile = json_array_get(profiles, i), *hosts = json_object_get(profile, "hosts");
        g_autoptr(GString) line = g_string_new(NULL);
        for (size_t j = 0; j < json_array_size(hosts); j++)
            g_string_append_printf(line, "%s%s", j ? " " : "",
                                   json_string_value(json_array_get(hosts, j)) ?: "");
        g_autofree char *name = listing_text(profile, "name"), *source = listing_text(profile, "source");
        g_autofree char *rules = text_printable(line->len ? line->str : "-");
        printf(ROW_FORMAT, name, source, rules);
    }
}

static int list(const Admin *admin, GError **error)
{
    return admin_show(admin, lookup_list(admin->remote, ctx_background(), TARGET, error), print_table);
}

static int change(const Admin *admin, const char *method, const json_t *request, GError **error)
{
    const char *typed = admin->operands[0];
    g_autofree char *name = g_uri_escape_string(typed + (*typed == '@'), NULL, FALSE);
    g_autofree char *target = g_strconcat(TARGET "/", name, NULL);
    g_autoptr(json_t) answer = remote_call(admin->remote, ctx_background(), method, target, request, error);
    return answer ? 0 : CLI_FAILED;
}

static int set(const Admin *admin, GError **error)
{
    g_autoptr(json_t) request = json_pack("{s[]}", "hosts");
    for (char **rule = admin->operands + 1; *rule; rule++)
        if (json_array_append_new(json_object_get(request, "hosts"), value_text("a rule", *rule, error)) < 0)
            return CLI_FAILED;
    return change(admin, "PUT", request, error);
}

static int remove_profile(const Admin *admin, GError **error)
{
    return change(admin, "DELETE", NULL, error);
}

static int profile_main(CliCall *call, GError **error)
{
    static const AdminAction actions[] = {
        { "ls", 0, 0, list },
        { "set", 2, CLI_OPERANDS_ANY, set },
        { "rm", 1, 1, remove_profile },
        { 0 },
    };
    return admin_run(call, &(AdminGroup){ actions }, error);
}

const CliCommand cli_admin_profile = {
    .name = "admin profile",
    .operands = "ls | set NAME RULE... | rm NAME",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Name lists of hosts, for policies to allow or deny",
    .details = "A rule is as for --allow. `set` replaces all of a profile's rules, in running\n"
               "sandboxes too. This takes an operator's key.\n",
    .examples = "berth admin profile set ci @packages git.example.com:22,443\n"
                "berth create --allow @ci\n",
    .main = profile_main,
};
