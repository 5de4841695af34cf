#include "api/native/network_policy.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/policy_flags.h"
#include "cli/remote_sandbox.h"

#include <stdio.h>

#define REVISION_FIELD POLICY_FIELD "_revision"
#define ATTEMPTS_MAX 10

typedef struct {
    PolicyFlags flags;
    char **remove;
    gboolean clear;
    Policy *fresh; /* what takes the place of the sandbox's, or NULL */
} Edit;

static void edit_clear(Edit *edit)
{
    policy_flags_clear(&edit->flags);
    g_strfreev(edit->remove);
    g_clear_pointer(&edit->fresh, policy_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Edit, edit_clear)

static void print_line(const char *kind, const char *text)
{
    g_autofree char *printable = text_printable(text);
    printf("%-10s  %s\n", kind, printable);
}

static void print_credential(const Credential *credential)
{
    g_autofree char *scope = credential_scope_format(credential);
    for (size_t i = 0; i < credential->headers.count; i++) {
        const HttpField *header = &credential->headers.fields[i];
        g_autofree char *text = g_strdup_printf("%s=%s: %s", scope, header->name, header->value);
        print_line("credential", text);
    }
}

static void print_policy(const Policy *policy)
{
    for (guint i = 0; i < policy->rules->len; i++) {
        const Rule *rule = &g_array_index(policy->rules, Rule, i);
        g_autofree char *text = rule_format(rule);
        print_line(rule->allow ? "allow" : "deny", text);
    }
    print_line(policy->default_allow ? "allow" : "deny",
               policy->rules->len ? "everything else" : "everything");
    for (guint i = 0; i < policy->credentials->len; i++)
        print_credential(policy->credentials->pdata[i]);
    if (!policy->intercept)
        print_line("exempt", "every host that has no credential");
    for (guint i = 0; policy->intercept && i < policy->exemptions->len; i++) {
        g_autofree char *text = rule_format(&(Rule){ g_array_index(policy->exemptions, Pattern, i) });
        print_line("exempt", text);
    }
}

/* With no ports, `unwanted` stands for that host on any. */
static bool is_unwanted(const Rule *unwanted, Rule rule)
{
    if (unwanted->port_count == 0)
        rule.port_count = 0;
    g_autofree char *one = rule_format(unwanted);
    g_autofree char *other = rule_format(&rule);
    return g_str_equal(one, other);
}

static bool remove_rule(Policy *policy, const char *text, GError **error)
{
    Rule unwanted;
    if (!rule_parse(text, &unwanted, error))
        return fail_prefix(error, "--remove");
    guint before = policy->rules->len + policy->credentials->len;
    for (guint i = policy->rules->len; i-- > 0;)
        if (is_unwanted(&unwanted, g_array_index(policy->rules, Rule, i)))
            g_array_remove_index(policy->rules, i);
    for (guint i = policy->credentials->len; i-- > 0;) {
        const Credential *credential = policy->credentials->pdata[i];
        if (is_unwanted(&unwanted,
                        (Rule){ credential->host, .ports = { credential->port }, .port_count = 1 }))
            g_ptr_array_remove_index(policy->credentials, i);
    }
    return policy->rules->len + policy->credentials->len < before ||
           fail(error, BERTH_ERROR_NOT_FOUND,
                "the policy has no rule %s; to refuse what a wider rule allows, use --deny", text);
}

static json_t *fetch(Remote *remote, const char *id, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/sandboxes/", id, "/network_policy", NULL);
    return remote_call(remote, ctx_background(), "GET", target, NULL, error);
}

static Policy *policy_of(const json_t *answer, GError **error)
{
    return network_policy_parse(json_object_get(answer, POLICY_FIELD) ?: json_null(), error);
}

static bool change(Remote *remote, const char *id, const Edit *edit, GError **error)
{
    g_autoptr(json_t) current = edit->fresh ? NULL : fetch(remote, id, error);
    g_autoptr(Policy) policy = edit->fresh ? policy_ref(edit->fresh)
                               : current   ? policy_of(current, error)
                                           : NULL;
    if (!policy)
        return false;
    for (char **text = edit->remove; text && *text; text++)
        if (!remove_rule(policy, *text, error))
            return false;
    if (!policy_flags_add(&edit->flags, policy, error))
        return false;
    g_autoptr(json_t) request = json_pack("{s:o, s:O*}", POLICY_FIELD, network_policy_json(policy),
                                          REVISION_FIELD, json_object_get(current, REVISION_FIELD));
    return remote_sandbox_update(remote, ctx_background(), id, request, error);
}

/* Or an edit could bring back a rule that somebody else has just removed. */
static bool change_until_alone(Remote *remote, const char *id, const Edit *edit, GError **error)
{
    for (int attempt = 1;; attempt++) {
        g_autoptr(GError) failure = NULL;
        if (change(remote, id, edit, &failure))
            return true;
        if (edit->fresh || !error_is(failure, BERTH_ERROR_CONFLICT) || attempt == ATTEMPTS_MAX)
            return fail_with(error, failure);
    }
}

static int policy_main(CliCall *call, GError **error)
{
    g_auto(Edit) edit = { 0 };
    g_autofree GOptionEntry *policy_options = policy_flags_options(&edit.flags);
    g_autofree char *data_dir = NULL;
    gboolean json = FALSE;
    const GOptionEntry options[] = {
        { "remove", 0, 0, CLI_ARG_TEXTS, &edit.remove, "Take out a host's rules and credentials",
          "HOST[:PORTS]" },
        { "clear", 0, 0, G_OPTION_ARG_NONE, &edit.clear, "Start from the policy that lets nothing out",
          NULL },
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print it as --policy takes it", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse_tables(call, (const GOptionEntry *[]){ policy_options, options, NULL }, error))
        return CLI_FAILED;
    if (edit.clear && edit.flags.file)
        return cli_fail(error, BERTH_ERROR_INVALID, "give --clear or --policy, not both");
    if ((edit.clear || edit.flags.file) && !(edit.fresh = policy_flags_read_file(&edit.flags, error)))
        return CLI_FAILED;

    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx_background(), error);
    g_autofree char *id =
        remote ? remote_sandbox_resolve(remote, ctx_background(), call->operands[0], error) : NULL;
    bool changes = edit.clear || edit.remove || policy_flags_given(&edit.flags);
    if (!id || (changes && !change_until_alone(remote, id, &edit, error)))
        return CLI_FAILED;
    g_autoptr(json_t) answer = fetch(remote, id, error);
    g_autoptr(Policy) policy = answer ? policy_of(answer, error) : NULL;
    if (!policy)
        return CLI_FAILED;
    if (!changes)
        policy_say_warnings(answer);
    if (json)
        json_print(json_object_get(answer, POLICY_FIELD));
    else
        print_policy(policy);
    return 0;
}

const CliCommand cli_policy = {
    .name = "policy",
    .operands = "SANDBOX",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Show or change what a sandbox may reach",
    .details = "The options add to its policy, or with --policy or --clear replace it. When this\n"
               "returns, the open connections that the new policy forbids have been reset.\n",
    .examples = "berth policy dev\n"
                "berth policy dev --allow @packages --allow db.example.com:5432\n"
                "berth policy dev --remove db.example.com\n"
                "berth policy dev --json > policy.json && berth policy ci --policy policy.json\n",
    .main = policy_main,
};
