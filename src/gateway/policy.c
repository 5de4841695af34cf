#include "gateway/policy.h"

static void credential_free(void *data)
{
    Credential *credential = data;
    g_free(credential->path_prefix);
    g_strfreev(credential->methods);
    http_headers_clear(&credential->headers);
    g_free(credential);
}

Policy *policy_new(void)
{
    Policy *policy = g_atomic_rc_box_new0(Policy);
    policy->rules = g_array_new(false, true, sizeof(Rule));
    policy->intercept = true;
    policy->exemptions = g_array_new(false, true, sizeof(Pattern));
    policy->credentials = g_ptr_array_new_with_free_func(credential_free);
    return policy;
}

Policy *policy_ref(Policy *policy)
{
    return g_atomic_rc_box_acquire(policy);
}

static void policy_clear(void *data)
{
    Policy *policy = data;
    g_array_unref(policy->rules);
    g_array_unref(policy->exemptions);
    g_ptr_array_unref(policy->credentials);
    g_clear_pointer(&policy->ceiling, policy_unref);
}

void policy_unref(Policy *policy)
{
    g_atomic_rc_box_release_full(policy, policy_clear);
}

Credential *policy_add_credential(Policy *policy)
{
    Credential *credential = g_new0(Credential, 1);
    g_ptr_array_add(policy->credentials, credential);
    return credential;
}

const Rule *policy_match(const Policy *policy, const char *name, const IpAddress *address, uint16_t port)
{
    for (size_t i = 0; i < policy->rules->len; i++) {
        const Rule *rule = &g_array_index(policy->rules, Rule, i);
        if (rule_matches(rule, name, address, port))
            return rule;
    }
    return NULL;
}

bool policy_intercepts(const Policy *policy, const char *name)
{
    if (policy->ceiling && policy_intercepts(policy->ceiling, name))
        return true;
    /* On every port, since another could take the guest's own key to the same service. */
    for (size_t i = 0; i < policy->credentials->len; i++) {
        const Credential *credential = policy->credentials->pdata[i];
        if (pattern_matches_name(&credential->host, name))
            return true;
    }
    for (size_t i = 0; i < policy->exemptions->len; i++)
        if (pattern_matches_name(&g_array_index(policy->exemptions, Pattern, i), name))
            return false;
    return policy->intercept;
}
