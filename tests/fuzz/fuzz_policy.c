/* A rule reads back as it was written, and so does a policy. */
#include "fuzz.h"
#include "gateway/policy.h"

#include <string.h>

static void check_rules(const char *text)
{
    g_autoptr(GArray) rules = rule_parse_list(text, NULL);
    for (size_t i = 0; rules && i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        g_autofree char *written = rule_format(rule);
        Rule copy;
        g_assert(rule_parse(written, &copy, NULL) && copy.pattern.kind == rule->pattern.kind);
        g_autofree char *rewritten = rule_format(&copy);
        g_assert(strcmp(written, rewritten) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    check_rules(text);
    g_autoptr(Policy) policy = policy_decode(data, size, NULL);
    if (!policy)
        return 0;
    g_autoptr(GBytes) encoded = policy_encode(policy);
    g_autoptr(Policy) copy = policy_decode(g_bytes_get_data(encoded, NULL), g_bytes_get_size(encoded), NULL);
    g_autoptr(GBytes) again = policy_encode(copy);
    g_assert(g_bytes_equal(encoded, again));
    return 0;
}
