/* What lies under a ceiling. */
#include "gateway/policy.h"

#include <string.h>

bool pattern_contains(const Pattern *outer, const Pattern *inner)
{
    switch (inner->kind) {
    case PATTERN_NAME:
        return pattern_matches_name(outer, inner->name.text);
    case PATTERN_WILDCARD:
        return outer->kind == PATTERN_WILDCARD && (strcmp(inner->name.text, outer->name.text) == 0 ||
                                                   pattern_matches_name(outer, inner->name.text));
    case PATTERN_RANGE:
        return outer->kind == PATTERN_RANGE && outer->range.prefix <= inner->range.prefix &&
               ip_range_contains(&outer->range, &inner->range.first);
    default:
        return false;
    }
}

/* No rule lists port 0, so it stands for all of them. */
static bool covers(const Policy *ceiling, const Pattern *pattern, uint16_t port)
{
    for (guint i = 0; i < ceiling->rules->len; i++) {
        const Rule *rule = &g_array_index(ceiling->rules, Rule, i);
        if (pattern_contains(&rule->pattern, pattern) && rule_covers_port(rule, port))
            return true;
    }
    return false;
}

bool ceiling_covers_rule(const Policy *ceiling, const Rule *rule)
{
    const Pattern *pattern = &rule->pattern;
    if (ceiling_is_open(ceiling, pattern->kind != PATTERN_RANGE))
        return true;
    if (rule->port_count == 0)
        return pattern->kind == PATTERN_RANGE ? covers(ceiling, pattern, 0)
                                              : covers(ceiling, pattern, 80) && covers(ceiling, pattern, 443);
    for (size_t i = 0; i < rule->port_count; i++)
        if (!covers(ceiling, pattern, rule->ports[i]))
            return false;
    return true;
}

/* A connection to a bare address is never intercepted, so it would be a way round a limit on exemptions. */
bool ceiling_is_open(const Policy *ceiling, bool to_names)
{
    return ceiling->default_allow && (to_names || !ceiling->intercept);
}
