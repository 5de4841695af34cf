#include "core/profiles.h"

#include "base/cleanup.h"
#include "core/internal.h"
#include "core/packages.h"

#define NESTING_MAX 4

struct Profiles {
    GTree *defined; /* by name, a GArray of Rule; never changes */
    Packages *packages;
};

void profiles_free(Profiles *profiles)
{
    g_tree_unref(profiles->defined);
    g_clear_pointer(&profiles->packages, packages_free);
    g_free(profiles);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Profiles, profiles_free)

static int compare_names(const void *a, const void *b, void *data)
{
    return g_strcmp0(a, b);
}

static GStrv names_of(const Profiles *profiles)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (GTreeNode *node = g_tree_node_first(profiles->defined); node; node = g_tree_node_next(node))
        g_strv_builder_add(names, g_tree_node_key(node));
    return g_strv_builder_end(names);
}

bool profiles_check_name(const Profiles *profiles, const char *name, GError **error)
{
    if (g_tree_lookup(profiles->defined, name))
        return true;
    g_auto(GStrv) names = names_of(profiles);
    g_autofree char *known = g_strjoinv(", ", names);
    return fail(error, BERTH_ERROR_NOT_FOUND, "there is no profile \"%s\"; this server has: %s", name, known);
}

static bool is_derived(const Profiles *profiles, const char *name)
{
    return profiles->packages && g_str_equal(name, PACKAGES_PROFILE);
}

static bool check_nesting(const Profiles *profiles, const char *name, int depth, GError **error)
{
    if (!profiles_check_name(profiles, name, error))
        return false;
    if (depth > NESTING_MAX)
        return fail(error, BERTH_ERROR_INVALID, "profiles name each other in a circle, or more than %d deep",
                    NESTING_MAX);
    const GArray *rules = g_tree_lookup(profiles->defined, name);
    for (guint i = 0; i < rules->len; i++) {
        const Pattern *pattern = &g_array_index(rules, Rule, i).pattern;
        if (pattern->kind == PATTERN_PROFILE &&
            !check_nesting(profiles, pattern->name.text, depth + 1, error))
            return false;
    }
    return true;
}

static bool define(Profiles *profiles, const char *name, const char *text, GError **error)
{
    g_autofree char *typed = g_strconcat("@", name, NULL);
    Rule named;
    GArray *rules = rule_parse(typed, &named, error) ? rule_parse_list(text, error) : NULL;
    if (rules)
        g_tree_replace(profiles->defined, g_strdup(named.pattern.name.text), rules);
    return rules != NULL;
}

Profiles *profiles_new(const Config *config, GError **error)
{
    g_autoptr(Profiles) profiles = g_new0(Profiles, 1);
    profiles->defined = g_tree_new_full(compare_names, NULL, g_free, (GDestroyNotify)g_array_unref);
    g_autoptr(GList) names = g_hash_table_get_keys(config->profiles);
    g_autoptr(GError) cause = NULL;
    const char *name = NULL;
    for (const GList *each = names; each && !cause; each = each->next) {
        name = each->data;
        define(profiles, name, g_hash_table_lookup(config->profiles, name), &cause);
    }
    if (!g_tree_lookup(profiles->defined, PACKAGES_PROFILE)) {
        g_tree_insert(profiles->defined, g_strdup(PACKAGES_PROFILE), g_array_new(false, false, sizeof(Rule)));
        profiles->packages = packages_new(config);
    }
    for (const GList *each = names; each && !cause; each = each->next) {
        name = each->data;
        check_nesting(profiles, name, 1, &cause);
    }
    if (cause)
        return fail_null(error, BERTH_ERROR_INVALID, "profiles.%s: %s", name, cause->message);
    return g_steal_pointer(&profiles);
}

bool policy_uses_profile(const Policy *policy, const char *name, bool allow)
{
    for (guint i = 0; i < policy->rules->len; i++) {
        const Rule *rule = &g_array_index(policy->rules, Rule, i);
        if (rule->pattern.kind == PATTERN_PROFILE && rule->allow == allow &&
            g_str_equal(rule->pattern.name.text, name))
            return true;
    }
    return false;
}

typedef struct {
    Profiles *profiles;
    const Ctx *ctx;
    Policy *out;
    PackageSources *allowed; /* if the derived profile was among what is allowed */
    bool lost_denial;
} Expansion;

static void expansion_clear(Expansion *expansion)
{
    g_clear_pointer(&expansion->out, policy_unref);
    g_clear_pointer(&expansion->allowed, package_sources_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Expansion, expansion_clear)

static bool expand_rule(Expansion *expansion, const Rule *rule, GError **error)
{
    if (rule->pattern.kind != PATTERN_PROFILE) {
        g_array_append_vals(expansion->out->rules, rule, 1);
        return true;
    }
    const char *name = rule->pattern.name.text;
    const GArray *rules = g_tree_lookup(expansion->profiles->defined, name);
    g_autoptr(PackageSources) sources = NULL;
    if (is_derived(expansion->profiles, name)) {
        sources = packages_get(expansion->profiles->packages, expansion->ctx, error);
        if (!sources)
            return false;
        rules = sources->policy->rules;
        if (rule->allow && !expansion->allowed)
            expansion->allowed = package_sources_ref(sources);
    }
    expansion->lost_denial |= !rules && !rule->allow;
    /* A policy can name a long profile many times. One rule too many is enough to have it refused. */
    for (guint i = 0; rules && i < rules->len && expansion->out->rules->len <= POLICY_RULES_MAX; i++) {
        Rule inner = g_array_index(rules, Rule, i);
        inner.allow = rule->allow;
        g_strlcpy(inner.profile, name, sizeof inner.profile);
        if (!expand_rule(expansion, &inner, error))
            return false;
    }
    return true;
}

static bool expand_rules(Expansion *expansion, const Policy *policy, GError **error)
{
    for (guint i = 0; i < policy->rules->len; i++)
        if (!expand_rule(expansion, &g_array_index(policy->rules, Rule, i), error))
            return false;
    return true;
}

static void copy_credential(Policy *to, const Credential *original)
{
    Credential *copy = policy_add_credential(to);
    *copy = (Credential){ original->host, original->port, g_strdup(original->path_prefix),
                          g_strdupv(original->methods) };
    http_headers_add_all(&copy->headers, &original->headers);
}

static bool has_credential_for(const Policy *policy, const Credential *login)
{
    for (guint i = 0; i < policy->credentials->len; i++) {
        const Credential *own = policy->credentials->pdata[i];
        if (own->port == login->port && pattern_matches_name(&own->host, login->host.name.text))
            return true;
    }
    return false;
}

/* A tenant's headers must not travel with the host's login: one such as X-HTTP-Method-Override would turn a
 * download into an upload. */
static void lend_logins(Policy *to, const Policy *tenants, const Policy *mirrors)
{
    for (guint i = 0; i < mirrors->credentials->len; i++)
        if (!has_credential_for(tenants, mirrors->credentials->pdata[i]))
            copy_credential(to, mirrors->credentials->pdata[i]);
}

Policy *profiles_expand(Profiles *profiles, const Ctx *ctx, const Policy *policy, GByteArray *secrets,
                        GError **error)
{
    g_auto(Expansion) expansion = { profiles, ctx, policy_new() };
    if (!expand_rules(&expansion, policy, error))
        return NULL;
    if (expansion.lost_denial)
        return policy_new();

    Policy *out = g_steal_pointer(&expansion.out);
    out->default_allow = policy->default_allow;
    out->intercept = policy->intercept;
    g_array_append_vals(out->exemptions, policy->exemptions->data, policy->exemptions->len);
    for (guint i = 0; i < policy->credentials->len; i++)
        copy_credential(out, policy->credentials->pdata[i]);
    if (expansion.allowed)
        lend_logins(out, policy, expansion.allowed->policy);
    if (expansion.allowed && secrets)
        g_byte_array_append(secrets, (const uint8_t *)expansion.allowed->secrets->str,
                            (guint)expansion.allowed->secrets->len);
    return out;
}

bool profiles_add_variables(Profiles *profiles, const Ctx *ctx, const Policy *policy, GString *variables,
                            GError **error)
{
    g_auto(Expansion) expansion = { profiles, ctx, policy_new() };
    if (!expand_rules(&expansion, policy, error))
        return false;
    if (expansion.allowed)
        g_string_append_len(variables, expansion.allowed->variables->str,
                            (gssize)expansion.allowed->variables->len);
    return true;
}

GStrv profile_names(Core *core)
{
    return names_of(core->profiles);
}

GArray *profile_rules(Core *core, const Ctx *ctx, const char *name, GError **error)
{
    Rule rule = { .pattern.kind = PATTERN_PROFILE, .allow = true };
    g_strlcpy(rule.pattern.name.text, name, sizeof rule.pattern.name.text);
    g_auto(Expansion) expansion = { core->profiles, ctx, policy_new() };
    return profiles_check_name(core->profiles, name, error) && expand_rule(&expansion, &rule, error)
               ? g_array_ref(expansion.out->rules)
               : NULL;
}
