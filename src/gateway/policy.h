/* What a sandbox may reach, and which headers it is lent on the way. Every API dialect compiles to this.
 *
 * A Policy is built by one thread, and never changes once it is shared. */
#pragma once

#include "gateway/name.h"
#include "http/headers.h"

#define POLICY_FORMAT_VERSION 1
#define POLICY_RULES_MAX 2048
#define POLICY_PORTS_MAX 64 /* of one rule */
#define POLICY_CREDENTIALS_MAX 64
#define POLICY_HEADERS_MAX 32 /* of one credential */
#define POLICY_VALUE_MAX_BYTES 8192
#define POLICY_MAX_BYTES (512 * 1024UL) /* encoded */

typedef enum {
    PATTERN_NAME,
    PATTERN_WILDCARD, /* all below `name` */
    PATTERN_RANGE,
    PATTERN_PROFILE, /* the server replaces these before a gateway sees the policy; there they match nothing
                      */
} PatternKind;

typedef struct {
    PatternKind kind;
    HostName name; /* or the profile's */
    IpRange range;
} Pattern;

typedef struct {
    Pattern pattern;
    bool allow;
    /* With none, a rule that allows a name means 80 and 443, and any other means all. */
    uint16_t ports[POLICY_PORTS_MAX];
    uint8_t port_count;
    /* The operator's profile that it came from, or "". Only the server sets these two. */
    char profile[64];
    bool reaches_private; /* the host's own settings name it as a mirror, so it may be on a private network */
} Rule;

/* As people type one: "example.com", "*.example.com", "203.0.113.0/24", "[2001:db8::1]" or "@profile", then
 * perhaps ":443" or ":80,8080". Leaves `allow` false. Fails with INVALID. */
bool rule_parse(const char *text, Rule *rule, GError **error);
char *rule_format(const Rule *rule);
/* The --allow option that would admit HOST or HOST:PORT, or NULL. It is safe to paste into a shell, although
 * a guest chose the host. */
char *rule_option_to_allow(const char *destination);
/* Any number of them, between commas or spaces, as an array of Rule. */
GArray *rule_parse_list(const char *text, GError **error);
/* Whether it covers a connection to `port` of this name or of this address. Either may be NULL. 0.0.0.0/0 as
 * a rule that denies covers every name too, so that none is resolved in vain. */
bool rule_matches(const Rule *rule, const char *name, const IpAddress *address, uint16_t port);
bool rule_covers_port(const Rule *rule, uint16_t port);

typedef struct {
    Pattern host; /* a name or a wildcard */
    uint16_t port;
    char *path_prefix; /* whole segments; NULL is all */
    char **methods;    /* NULL is all */
    /* A value is text with ${secret.NAME} in it. One that starts with "Basic " and then has a ":" is the
     * plain user and password, and is encoded as it is sent. */
    HttpHeaders headers;
} Credential;

typedef struct Policy {
    GArray *rules; /* of Rule; the first that matches decides */
    bool default_allow;
    bool intercept;     /* what a name rule admits. A host that has credentials is intercepted in any case */
    GArray *exemptions; /* of Pattern */
    GPtrArray *credentials; /* of Credential, which it owns. They admit nothing by themselves */
    /* Only in a gateway, and not encoded: another policy, all of whose rules allow. A connection needs the
     * leave of both, and is intercepted if either says so. NULL if there is none. */
    struct Policy *ceiling;
} Policy;

/* Lets nothing out, and intercepts. */
Policy *policy_new(void);
Policy *policy_ref(Policy *policy);
void policy_unref(Policy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Policy, policy_unref)
/* A zeroed one, for the caller to fill in. */
Credential *policy_add_credential(Policy *policy);

/* The rule that decides, or NULL for the default. Ask with the name alone before it is resolved, and then
 * with each of its addresses too. */
const Rule *policy_match(const Policy *policy, const char *name, const IpAddress *address, uint16_t port);
/* Whether TLS to this name is intercepted, once it is allowed. */
bool policy_intercepts(const Policy *policy, const char *name);

/* For the catalog and the keeper protocol. Decoding fails with CORRUPT, or UNSUPPORTED for a newer version.
 * It fails too for a policy that is over a limit above, which encoding does not check. */
GBytes *policy_encode(const Policy *policy);
Policy *policy_decode(const void *data, size_t size, GError **error);

/* Whether a name or wildcard pattern covers the name. */
bool pattern_matches_name(const Pattern *pattern, const char *name);
/* Whether all that `inner` covers is covered by `outer`. */
bool pattern_contains(const Pattern *outer, const Pattern *inner);
/* Whether the ceiling admits all that a rule would allow. */
bool ceiling_covers_rule(const Policy *ceiling, const Rule *rule);
/* Whether it admits the names, or else the addresses, that none of its rules covers. */
bool ceiling_is_open(const Policy *ceiling, bool to_names);
/* Whether it is a wildcard over a zone in which anybody can get a name, as far as Berth knows. */
bool pattern_is_open_to_anyone(const Pattern *pattern);
