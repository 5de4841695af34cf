#include "api/native/network_policy.h"

#define POLICY "network_policy"
#define EGRESS POLICY ".egress"

static const char *const policy_fields[] = { "egress", "tls_interception", "tls_interception_exemptions",
                                             "credentials", NULL };
static const char *const egress_fields[] = { "default_action", "allow", "deny", NULL };
static const char *const rule_fields[] = {
    "domain", "wildcard_domain", "ip", "cidr", "profile", "ports", NULL
};
static const char *const actions[] = { "deny", "allow", NULL };
static const char *const switches[] = { "on", "off", NULL };

static bool check_members(json_t *object, const char *path, const char *const *known, GError **error)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (g_strv_contains(known, key))
            continue;
        g_autofree char *member = value_member_path(path, key);
        g_autofree char *choices = g_strjoinv(", ", (char **)known);
        return fail_field(error, BERTH_ERROR_INVALID, member, "%s is unknown; the fields here are: %s",
                          member, choices);
    }
    return true;
}

static bool check_object(const json_t *body, const char *path, const char *const *known, GError **error)
{
    json_t *object = NULL;
    return field_object(body, path, &object, error) && check_members(object, path, known, error);
}

static bool check_rules(const json_t *body, const char *path, GError **error)
{
    json_t *rules = NULL, *rule;
    if (!field_array(body, path, &rules, error))
        return false;
    size_t i;
    json_array_foreach (rules, i, rule) {
        g_autofree char *element = g_strdup_printf("%s[%zu]", path, i);
        if (!json_is_object(rule))
            return value_fail_type(rule, element, "an object", error);
        if (!check_members(rule, element, rule_fields, error))
            return false;
    }
    return true;
}

static bool fail_opening(const char *path, GError **error)
{
    return fail_field(error, BERTH_ERROR_UNSUPPORTED, path,
                      "%s cannot be honoured: this server lets nothing out of a sandbox", path);
}

static bool check_empty(const json_t *body, const char *path, GError **error)
{
    json_t *array = NULL;
    return field_array(body, path, &array, error) &&
           (json_array_size(array) == 0 || fail_opening(path, error));
}

static bool check_denies_by_default(const json_t *body, const char *path, GError **error)
{
    int action = 0;
    return field_choice(body, path, actions, &action, error) && (action == 0 || fail_opening(path, error));
}

bool network_policy_check(const json_t *body, GError **error)
{
    int interception;
    return check_object(body, POLICY, policy_fields, error) &&
           check_object(body, EGRESS, egress_fields, error) &&
           check_denies_by_default(body, EGRESS ".default_action", error) &&
           check_empty(body, EGRESS ".allow", error) && check_rules(body, EGRESS ".deny", error) &&
           field_choice(body, POLICY ".tls_interception", switches, &interception, error) &&
           check_rules(body, POLICY ".tls_interception_exemptions", error) &&
           check_empty(body, POLICY ".credentials", error);
}
