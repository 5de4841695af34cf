#include "gateway/reach.h"

#include "gateway/policy.h"

#include <string.h>

/* What it takes to reach an address. */
typedef enum {
    LOCK_NONE,
    LOCK_PRIVATE,  /* `allow_private`, or a mirror's rule */
    LOCK_HOST,     /* `allow_private`, or a mirror's rule that is itself the address */
    LOCK_OPERATOR, /* `allow_private` */
    LOCK_METADATA, /* `allow_private` with this very address, so that no wide range opens it by accident */
    LOCK_ALWAYS,
} Lock;

typedef struct {
    IpRange range;
    Lock lock;
    const char *what;
} Block;

// clang-format off
#define V4(a, b, c, d, prefix) { { { [10] = 0xff, 0xff, a, b, c, d } }, 96 + (prefix) }
#define V6(prefix, ...) { { { __VA_ARGS__ } }, prefix }
// clang-format on

#define METADATA LOCK_METADATA, "a cloud's metadata service"

/* The first that holds an address decides. The ranges for documentation count as public: they lead nowhere.
 */
static const Block blocks[] = {
    { V4(169, 254, 169, 254, 32), METADATA },
    { V4(169, 254, 170, 0, 24), METADATA },
    { V4(100, 100, 100, 200, 32), METADATA },
    { V4(168, 63, 129, 16, 32), METADATA },
    { V4(192, 0, 0, 192, 32), METADATA },
    { V4(0, 0, 0, 0, 8), LOCK_ALWAYS, "a reserved address" },
    { V4(10, 0, 0, 0, 8), LOCK_PRIVATE, "a private address" },
    { V4(100, 64, 0, 0, 10), LOCK_PRIVATE, "a private address" },
    { V4(127, 0, 0, 0, 8), LOCK_HOST, "a loopback address" },
    { V4(169, 254, 0, 0, 16), LOCK_OPERATOR, "a link-local address" },
    { V4(172, 16, 0, 0, 12), LOCK_PRIVATE, "a private address" },
    { V4(192, 0, 0, 0, 24), LOCK_OPERATOR, "a reserved address" },
    { V4(192, 88, 99, 0, 24), LOCK_ALWAYS, "a 6to4 address" },
    { V4(192, 168, 0, 0, 16), LOCK_PRIVATE, "a private address" },
    { V4(198, 18, 0, 0, 15), LOCK_OPERATOR, "a reserved address" },
    { V4(224, 0, 0, 0, 4), LOCK_ALWAYS, "a multicast address" },
    { V4(255, 255, 255, 255, 32), LOCK_ALWAYS, "the broadcast address" },
    { V4(240, 0, 0, 0, 4), LOCK_OPERATOR, "a reserved address" },
    { V4(0, 0, 0, 0, 0), LOCK_NONE },

    { V6(32, 0xfd, 0x00, 0x0e, 0xc2), METADATA },
    { V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), METADATA },
    { V6(128, [15] = 1), LOCK_HOST, "a loopback address" },
    { V6(7, 0xfc), LOCK_PRIVATE, "a private address" },
    { V6(10, 0xfe, 0x80), LOCK_ALWAYS, "a link-local address" },
    { V6(8, 0xff), LOCK_ALWAYS, "a multicast address" },
    /* These three wrap an IPv4 address, which could be any. */
    { V6(32, 0x00, 0x64, 0xff, 0x9b), LOCK_ALWAYS, "a NAT64 address" },
    { V6(16, 0x20, 0x02), LOCK_ALWAYS, "a 6to4 address" },
    { V6(32, 0x20, 0x01), LOCK_ALWAYS, "a Teredo address" },
    { V6(23, 0x20, 0x01), LOCK_ALWAYS, "a reserved address" },
    { V6(3, 0x20), LOCK_NONE },
};

static const Block *block_of(const IpAddress *address)
{
    static const Block rest = { .lock = LOCK_ALWAYS, .what = "a reserved address" };
    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++)
        if (ip_range_contains(&blocks[i].range, address))
            return &blocks[i];
    return &rest;
}

bool ip_address_is_public(const IpAddress *address)
{
    return block_of(address)->lock == LOCK_NONE;
}

static GArray *parse_setting(const char *setting, const char *text, bool only_ranges, GError **error)
{
    g_autoptr(GArray) rules = rule_parse_list(text ?: "", error);
    for (size_t i = 0; rules && i < rules->len; i++) {
        const Rule *rule = &g_array_index(rules, Rule, i);
        if (only_ranges ? rule->pattern.kind == PATTERN_RANGE : rule->pattern.kind != PATTERN_PROFILE)
            continue;
        g_autofree char *shown = rule_format(rule);
        fail(error, BERTH_ERROR_INVALID, "\"%s\" is not %s", shown,
             only_ranges ? "an address or a CIDR" : "a name, a wildcard, an address or a CIDR");
        g_clear_pointer(&rules, g_array_unref);
    }
    if (!rules)
        fail_prefix(error, "[egress] %s", setting);
    return g_steal_pointer(&rules);
}

bool reach_init(Reach *reach, const DialerSettings *settings, GError **error)
{
    *reach = (Reach){ .api_port = settings->api_port };
    return (reach->allow_private = parse_setting("allow_private", settings->allow_private, true, error)) &&
           (reach->deny = parse_setting("deny", settings->deny, false, error));
}

void reach_clear(Reach *reach)
{
    g_clear_pointer(&reach->allow_private, g_array_unref);
    g_clear_pointer(&reach->deny, g_array_unref);
}

static bool operator_unlocks(const Reach *reach, const IpAddress *address, uint16_t port, Lock lock)
{
    for (size_t i = 0; i < reach->allow_private->len; i++) {
        const Rule *rule = &g_array_index(reach->allow_private, Rule, i);
        if (rule_matches(rule, NULL, address, port) &&
            (lock != LOCK_METADATA || rule->pattern.range.prefix == 128))
            return true;
    }
    return false;
}

static bool is_unlocked(const Reach *reach, const DialTarget *target, const char *name,
                        const IpAddress *address, Lock lock)
{
    if (lock == LOCK_NONE)
        return true;
    if (lock == LOCK_ALWAYS || target->by_default)
        return false;
    bool names_this_host = !name || strcmp(name, "localhost") == 0;
    if (target->reaches_private && (lock == LOCK_PRIVATE || (lock == LOCK_HOST && names_this_host)))
        return true;
    return operator_unlocks(reach, address, target->port, lock);
}

/* The guest reads the message, so it does not say what a name resolved to. */
static bool refuse(const DialTarget *target, const char *name, const char *what, const char *hint,
                   GError **error)
{
    return fail_field(error, BERTH_ERROR_FORBIDDEN, RULE_OPERATOR, "%s %s %s%s", target->host,
                      name ? "resolves to" : "is", what, hint);
}

bool reach_check(const Reach *reach, const DialTarget *target, const IpAddress *address, bool is_own,
                 GError **error)
{
    IpAddress literal;
    const char *name =
        ip_address_parse(target->host, strlen(target->host), &literal, NULL) ? NULL : target->host;
    for (size_t i = 0; i < reach->deny->len; i++)
        if (rule_matches(&g_array_index(reach->deny, Rule, i), name, address, target->port))
            return fail_field(error, BERTH_ERROR_FORBIDDEN, RULE_OPERATOR,
                              "the operator denies %s to every sandbox", target->host);
    if (!address)
        return true;

    static const Block own = { .lock = LOCK_HOST, .what = "an address of the sandbox's host" };
    const Block *block = block_of(address);
    if ((is_own || block->lock == LOCK_HOST) && target->port == reach->api_port)
        return refuse(target, name, "Berth's own API", "", error);
    if (is_own && block->lock == LOCK_NONE)
        block = &own;
    return is_unlocked(reach, target, name, address, block->lock) ||
           refuse(target, name, block->what,
                  block->lock < LOCK_METADATA
                      ? ", which takes both a rule and the operator's [egress] allow_private"
                      : "",
                  error);
}
