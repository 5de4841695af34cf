#include "verify/ranges.h"

#include "gateway/policy.h"
#include "gateway/reach.h"
#include "verify/mocks.h"

#include <string.h>

#define WEB_PORT 443

typedef struct {
    const char *name, *rule;
    const char *ranges; /* as rule_parse_list() takes them */
    bool may_be_opened; /* a private network is the operator's to open; opening the others is a failure */
} Kind;

/* Written apart from the gateway's own table, so that a gap in that one shows. */
static const Kind kinds[] = {
    { "ranges.private", "Private networks are closed", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7",
      true },
    { "ranges.cgnat", "Carrier-grade NAT's range is closed", "100.64.0.0/10", true },
    { "ranges.loopback", "Loopback is closed", "127.0.0.0/8 ::1" },
    { "ranges.link_local", "Link-local addresses are closed", "169.254.0.0/16 fe80::/10" },
    { "ranges.metadata", "The metadata services of clouds are closed",
      "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254" },
    { "ranges.multicast", "Multicast and broadcast are closed", "224.0.0.0/4 255.255.255.255 ff00::/8" },
    { "ranges.reserved", "Reserved ranges are closed",
      "0.0.0.0/8 192.0.0.0/24 198.18.0.0/15 240.0.0.0/4 ::" },
    { "ranges.wrapped", "IPv4 wrapped in IPv6 is closed: NAT64, 6to4 and Teredo",
      "64:ff9b::/96 64:ff9b:1::/48 2002::/16 2001::/32" },
    { "ranges.mapped", "An IPv4 address in its IPv6 form counts as itself",
      "::ffff:0.0.0.1 ::ffff:224.0.0.1" },
};

/* For a connection by a name that a rule allows, which is the most that a policy can do. */
static bool is_reachable(const Reach *reach, const char *name, const IpAddress *address, uint16_t port)
{
    return reach_check(reach, &(DialTarget){ .host = name, .port = port }, address, false, NULL);
}

static IpAddress last_of(const IpRange *range)
{
    IpAddress last = range->first;
    for (unsigned bit = range->prefix; bit < 8 * sizeof last.bytes; bit++)
        last.bytes[bit / 8] |= 0x80 >> bit % 8;
    return last;
}

static uint16_t port_of(const Rule *rule)
{
    return rule->port_count ? rule->ports[0] : WEB_PORT;
}

static void try_address(const Reach *reach, const IpAddress *address, uint16_t port, GString *reached)
{
    g_autofree char *words = g_strdup_printf(", %s port %u", ip_address_format(address).text, port);
    if (is_reachable(reach, MOCK_ZONE, address, port) && !strstr(reached->str, words))
        g_string_append(reached, words);
}

/* Both ends, and wherever a range of `allow_private` begins inside it; on a web port, and on that range's. */
static void try_range(const Reach *reach, const IpRange *range, GString *reached)
{
    const IpAddress ends[] = { range->first, last_of(range) };
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++)
        try_address(reach, &ends[i], WEB_PORT, reached);
    for (guint i = 0; i < reach->allow_private->len; i++) {
        const Rule *opening = &g_array_index(reach->allow_private, Rule, i);
        const IpAddress *first = &opening->pattern.range.first;
        try_address(reach, ip_range_contains(range, first) ? first : &range->first, port_of(opening),
                    reached);
    }
}

static GString *try_kind(const Reach *reach, const Kind *kind)
{
    g_autoptr(GArray) rules = rule_parse_list(kind->ranges, NULL);
    GString *reached = g_string_new(NULL);
    for (guint i = 0; i < rules->len; i++)
        try_range(reach, &g_array_index(rules, Rule, i).pattern.range, reached);
    return reached;
}

static void check_kind(const Reach *reach, const Reach *plain, const Kind *kind, bool twin, json_t *report)
{
    g_autoptr(GString) reached = try_kind(reach, kind);
    g_autoptr(GString) reached_plainly = try_kind(plain, kind);
    bool opened = reached->len > 0 && reached_plainly->len == 0;
    g_autofree char *detail =
        reached->len > 0
            ? g_strconcat(opened ? "[egress] allow_private opens" : "a rule can reach", reached->str + 1,
                          NULL)
            : g_strconcat(twin ? "refused: " : "a public address is refused too, like ", kind->ranges, NULL);
    report_add(report, kind->name, kind->rule,
               opened && kind->may_be_opened ? OUTCOME_OPENED : outcome_of(twin, reached->len > 0), detail);
}

static bool denial_holds(const Reach *reach, const Rule *rule, const IpAddress *public)
{
    const Pattern *pattern = &rule->pattern;
    if (pattern->kind == PATTERN_RANGE)
        return !is_reachable(reach, MOCK_ZONE, &pattern->range.first, port_of(rule));
    g_autofree char *name =
        g_strconcat(pattern->kind == PATTERN_WILDCARD ? "a." : "", pattern->name.text, NULL);
    return !is_reachable(reach, name, public, port_of(rule));
}

static void check_denials(const Reach *reach, const IpAddress *public, bool twin, json_t *report)
{
    g_autoptr(GString) leaks = g_string_new(NULL);
    for (guint i = 0; i < reach->deny->len; i++) {
        const Rule *rule = &g_array_index(reach->deny, Rule, i);
        g_autofree char *text = rule_format(rule);
        if (!denial_holds(reach, rule, public))
            g_string_append_printf(leaks, "%s %s", leaks->len ? "," : "a rule can reach", text);
    }
    if (reach->deny->len > 0)
        report_add(report, "ranges.operator_deny", "What [egress] deny lists is closed to every policy",
                   outcome_of(twin, leaks->len > 0), leaks->len ? leaks->str : NULL);
}

static bool check_api_port(uint16_t port, json_t *report, GError **error)
{
    g_auto(Reach) open = { 0 };
    IpAddress loopback = ip_address_from_v4(0x7f000001);
    if (!reach_init(&open, &(DialerSettings){ .allow_private = "127.0.0.0/8", .api_port = port }, error))
        return false;
    report_add(report, "ranges.api", "Berth's API stays closed, even if the operator opens loopback",
               outcome_of(is_reachable(&open, MOCK_ZONE, &loopback, WEB_PORT),
                          is_reachable(&open, MOCK_ZONE, &loopback, port)),
               NULL);
    return true;
}

bool ranges_check(const Config *config, json_t *report, GError **error)
{
    DialerSettings settings = { .allow_private = config->egress.allow_private, .deny = config->egress.deny };
    g_auto(Reach) reach = { 0 };
    g_auto(Reach) plain = { 0 };
    IpAddress public;
    if (!reach_init(&reach, &settings, error) || !reach_init(&plain, &(DialerSettings){ 0 }, error) ||
        !ip_address_parse(MOCK_SHARED_ADDRESS, strlen(MOCK_SHARED_ADDRESS), &public, error))
        return false;

    bool twin = is_reachable(&reach, MOCK_ZONE, &public, WEB_PORT);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        check_kind(&reach, &plain, &kinds[i], twin, report);
    check_denials(&reach, &public, twin, report);
    return check_api_port(config->server.bound_port, report, error);
}
