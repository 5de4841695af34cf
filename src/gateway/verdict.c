#include "gateway/verdict.h"

#include "gateway/name_table.h"

#define RULE_DEFAULT "default"
#define RULE_CEILING "ceiling"

void verdict_clear(Verdict *verdict)
{
    g_clear_pointer(&verdict->rule, g_free);
    g_clear_pointer(&verdict->refusal, g_free);
}

Verdict verdict_refuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    Verdict verdict = { g_strdup(RULE_DEFAULT), g_strdup_vprintf(format, args) };
    va_end(args);
    return verdict;
}

Verdict verdict_from_error(const GError *error)
{
    return (Verdict){ g_strdup(error_field(error) ?: RULE_DEFAULT), g_strdup(error->message) };
}

DialTarget verdict_target(const Verdict *verdict, const Destination *destination)
{
    return (DialTarget){ .host = destination->host.text,
                         .port = destination->port,
                         .reaches_private = verdict->reaches_private,
                         .by_default = verdict->by_default };
}

bool verdict_check_resolved(const Policy *policy, const Destination *destination, const IpAddress *resolved,
                            GError **error)
{
    const char *name = destination->host.text;
    const Rule *rule = destination->is_name ? policy_match(policy, name, resolved, destination->port) : NULL;
    if (!rule || rule->allow)
        return true;
    g_autofree char *text = rule_format(rule);
    return fail_field(error, BERTH_ERROR_FORBIDDEN, text,
                      "%s resolves to an address that the sandbox's network policy denies", name);
}

static const Rule *find_rule(const Policy *policy, const Destination *destination)
{
    return policy_match(policy, destination->is_name ? destination->host.text : NULL,
                        destination->is_name ? NULL : &destination->address, destination->port);
}

static Verdict ask_policy(const Policy *policy, const Destination *destination)
{
    const char *host = destination->host.text;
    const Policy *ceiling = policy->ceiling;
    if (ceiling && !ceiling_is_open(ceiling, destination->is_name) && !find_rule(ceiling, destination))
        return (Verdict){ g_strdup(RULE_CEILING),
                          g_strdup_printf("the organization's ceiling does not allow %s port %u", host,
                                          destination->port) };

    const Rule *rule = find_rule(policy, destination);
    Verdict verdict = { .rule = rule ? rule_format(rule) : g_strdup(RULE_DEFAULT) };
    if (rule && rule->allow) {
        bool is_exact = rule->pattern.kind == PATTERN_NAME ||
                        (rule->pattern.kind == PATTERN_RANGE && rule->pattern.range.prefix == 128);
        verdict.reaches_private = rule->reaches_private && is_exact;
    } else if (!rule && policy->default_allow) {
        verdict.by_default = true;
    } else {
        verdict.refusal = g_strdup_printf("the sandbox's network policy %s %s port %u",
                                          rule ? "denies" : "does not allow", host, destination->port);
        verdict.allowable = !rule;
    }
    return verdict;
}

Verdict verdict_reach(const Policy *policy, const Dialer *dialer, const Destination *destination,
                      const IpAddress *resolved)
{
    uint32_t v4;
    if (!destination->is_name && ip_address_to_v4(&destination->address, &v4) && name_table_spans(v4))
        return verdict_refuse(
            "%s stands for no name, or for one that has been forgotten: look the name up again",
            destination->host.text);

    Verdict verdict = ask_policy(policy, destination);
    DialTarget target = verdict_target(&verdict, destination);
    g_autoptr(GError) error = NULL;
    /* The operator's refusal comes first, lest the user be told to add a rule that would not help. */
    if (dialer_check(dialer, &target, destination->is_name ? resolved : &destination->address, &error) &&
        (verdict.refusal || !resolved || verdict_check_resolved(policy, destination, resolved, &error)))
        return verdict;
    verdict_clear(&verdict);
    return verdict_from_error(error);
}

bool verdict_might_allow(const Policy *policy, const char *name)
{
    if (policy->ceiling && !verdict_might_allow(policy->ceiling, name))
        return false;
    for (size_t i = 0; i < policy->rules->len; i++) {
        const Rule *rule = &g_array_index(policy->rules, Rule, i);
        if (pattern_matches_name(&rule->pattern, name) && (rule->allow || rule->port_count == 0))
            return rule->allow;
    }
    return policy->default_allow;
}
