/* One rule: its text, and what it covers. */
#include "base/text.h"
#include "gateway/policy.h"

#include <string.h>

#define DIGITS "0123456789"
#define SEPARATORS ", \t\r\n"

static bool fail_rule(const char *text, const char *complaint, GError **error)
{
    g_autofree char *start = g_strndup(text, sizeof(HostName));
    g_autofree char *shown = text_printable(start);
    return fail(error, BERTH_ERROR_INVALID, "\"%s\" %s", shown, complaint);
}

static bool parse_profile(const char *text, Pattern *pattern, GError **error)
{
    const char *name = text + strlen("@");
    size_t size = strlen(name);
    if (size == 0 || size >= sizeof((Rule *)NULL)->profile ||
        strspn(name, G_CSET_a_2_z G_CSET_A_2_Z DIGITS "-_.") != size)
        return fail_rule(
            text, "is not a profile: its name takes 1 to 63 letters, digits, \"-\", \"_\" or \".\"", error);
    pattern->kind = PATTERN_PROFILE;
    g_strlcpy(pattern->name.text, name, sizeof pattern->name.text);
    return true;
}

static bool parse_pattern(const char *text, Pattern *pattern, GError **error)
{
    if (text[0] == '@')
        return parse_profile(text, pattern, error);
    if (strchr(text, ':') || (g_ascii_isdigit(text[0]) && text[strspn(text, DIGITS "./")] == '\0')) {
        pattern->kind = PATTERN_RANGE;
        return ip_range_parse(text, strlen(text), &pattern->range, error);
    }
    pattern->kind = g_str_has_prefix(text, "*.") ? PATTERN_WILDCARD : PATTERN_NAME;
    const char *name = pattern->kind == PATTERN_WILDCARD ? text + strlen("*.") : text;
    if (strchr(name, '*'))
        return fail_rule(text, "is not a wildcard: \"*\" may only be the first label, as in *.example.com",
                         error);
    return host_name_parse(name, strlen(name), &pattern->name, error);
}

static bool parse_ports(const char *text, const char *list, Rule *rule, GError **error)
{
    g_auto(GStrv) ports = g_strsplit(list, ",", POLICY_PORTS_MAX + 1);
    for (char **port = ports; *port; port++) {
        guint64 number;
        if (rule->port_count == POLICY_PORTS_MAX)
            return fail_rule(text, "has more than " G_STRINGIFY(POLICY_PORTS_MAX) " ports", error);
        if (!g_ascii_string_to_unsigned(*port, 10, 1, UINT16_MAX, &number, NULL))
            return fail_rule(text, "needs ports of 1 to 65535, between commas", error);
        rule->ports[rule->port_count++] = (uint16_t)number;
    }
    return rule->port_count > 0 || fail_rule(text, "has no port after its colon", error);
}

bool rule_parse(const char *text, Rule *rule, GError **error)
{
    *rule = (Rule){ 0 };
    if (strstr(text, "://"))
        return fail_rule(text, "is a URL: give only its host, as example.com or example.com:8443", error);

    const char *start = text, *end, *rest;
    if (text[0] == '[') {
        end = strchr(++start, ']');
        if (!end || !memchr(start, ':', (size_t)(end - start)) || (end[1] && end[1] != ':'))
            return fail_rule(text, "is not an IPv6 address in brackets, as [2001:db8::1]:443", error);
        rest = end + 1;
    } else {
        bool is_ipv6 = strchr(text, ':') != strrchr(text, ':');
        rest = end = text + (is_ipv6 ? strlen(text) : strcspn(text, ":"));
    }
    g_autofree char *host = g_strndup(start, (size_t)(end - start));
    return parse_pattern(host, &rule->pattern, error) && (!*rest || parse_ports(text, rest + 1, rule, error));
}

/* A comma before a bare number joins ports, not rules. */
static size_t item_size(const char *text)
{
    size_t size = strcspn(text, SEPARATORS);
    while (text[size] == ',' && memchr(text, ':', size)) {
        size_t next = strcspn(text + size + 1, SEPARATORS);
        if (next == 0 || strspn(text + size + 1, DIGITS) != next)
            break;
        size += 1 + next;
    }
    return size;
}

GArray *rule_parse_list(const char *text, GError **error)
{
    g_autoptr(GArray) rules = g_array_new(false, false, sizeof(Rule));
    while (*(text += strspn(text, SEPARATORS))) {
        g_autofree char *item = g_strndup(text, item_size(text));
        Rule rule;
        if (rules->len == POLICY_RULES_MAX)
            return fail_null(error, BERTH_ERROR_INVALID, "there are more than %d rules", POLICY_RULES_MAX);
        if (!rule_parse(item, &rule, error))
            return NULL;
        g_array_append_val(rules, rule);
        text += strlen(item);
    }
    return g_steal_pointer(&rules);
}

char *rule_format(const Rule *rule)
{
    const Pattern *pattern = &rule->pattern;
    GString *text = g_string_new(pattern->kind == PATTERN_WILDCARD  ? "*."
                                 : pattern->kind == PATTERN_PROFILE ? "@"
                                                                    : "");
    if (pattern->kind == PATTERN_RANGE)
        g_string_append_printf(text, ip_address_to_v4(&pattern->range.first, NULL) ? "%s" : "[%s]",
                               ip_range_format(&pattern->range).text);
    else
        g_string_append(text, pattern->name.text);
    for (size_t i = 0; i < rule->port_count; i++)
        g_string_append_printf(text, "%c%u", i == 0 ? ':' : ',', rule->ports[i]);
    return g_string_free(text, false);
}

bool pattern_matches_name(const Pattern *pattern, const char *name)
{
    return pattern->kind == PATTERN_NAME
               ? strcmp(name, pattern->name.text) == 0
               : pattern->kind == PATTERN_WILDCARD && host_name_is_under(name, pattern->name.text);
}

bool rule_covers_port(const Rule *rule, uint16_t port)
{
    for (size_t i = 0; i < rule->port_count; i++)
        if (rule->ports[i] == port)
            return true;
    return rule->port_count == 0 &&
           (!rule->allow || rule->pattern.kind == PATTERN_RANGE || port == 80 || port == 443);
}

static bool covers_host(const Rule *rule, const char *name, const IpAddress *address)
{
    const IpRange *range = &rule->pattern.range;
    if (rule->pattern.kind != PATTERN_RANGE)
        return name && pattern_matches_name(&rule->pattern, name);
    bool denies_all = !rule->allow && range->prefix == 96 && ip_address_to_v4(&range->first, NULL);
    return (name && denies_all) || (address && ip_range_contains(range, address));
}

bool rule_matches(const Rule *rule, const char *name, const IpAddress *address, uint16_t port)
{
    return rule_covers_port(rule, port) && covers_host(rule, name, address);
}

bool pattern_is_open_to_anyone(const Pattern *pattern)
{
    static const char *const zones[] = {
        "amazonaws.com",
        "s3.amazonaws.com",
        "appspot.com",
        "azurewebsites.net",
        "blob.core.windows.net",
        "blogspot.com",
        "cloudfront.net",
        "cloudfunctions.net",
        "co.uk",
        "duckdns.org",
        "firebaseapp.com",
        "fly.dev",
        "github.io",
        "githubusercontent.com",
        "gitlab.io",
        "googleapis.com",
        "herokuapp.com",
        "netlify.app",
        "ngrok-free.app",
        "ngrok.io",
        "nip.io",
        "on.aws",
        "onrender.com",
        "pages.dev",
        "r2.dev",
        "readthedocs.io",
        "run.app",
        "sslip.io",
        "trycloudflare.com",
        "vercel.app",
        "web.app",
        "workers.dev",
    };
    if (pattern->kind != PATTERN_WILDCARD)
        return false;
    const char *zone = pattern->name.text;
    for (size_t i = 0; i < G_N_ELEMENTS(zones); i++)
        if (strcmp(zone, zones[i]) == 0 || host_name_is_under(zones[i], zone))
            return true;
    static const char *const private_zones[] = { "corp", "internal", "lan", "local", "test", NULL };
    return !strchr(zone, '.') && !g_strv_contains(private_zones, zone);
}

char *rule_option_to_allow(const char *destination)
{
    Rule rule;
    if (!rule_parse(destination, &rule, NULL) ||
        (rule.pattern.kind != PATTERN_NAME && rule.pattern.kind != PATTERN_RANGE) || *destination == '-')
        return NULL;
    if (rule.pattern.kind == PATTERN_NAME && (rule.ports[0] == 80 || rule.ports[0] == 443))
        rule.port_count = 0;
    g_autofree char *text = rule_format(&rule);
    return g_strdup_printf(*text == '[' ? "--allow '%s'" : "--allow %s", text);
}
