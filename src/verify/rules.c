#include "verify/rules.h"

#include "api/native/network_policy.h"
#include "verify/rig.h"

#define ALLOWED "allowed." MOCK_ZONE
#define PINNED "pinned." MOCK_ZONE /* exempt from interception */
#define REVOKED "revoked." MOCK_ZONE
#define UNLISTED "unlisted." MOCK_ZONE
#define INWARD MOCK_INWARD MOCK_ZONE
#define WILD "wild." MOCK_ZONE
#define LENT "api.lent." MOCK_ZONE /* gets the secret, as does all of its zone */
#define SCOPED "scoped." MOCK_ZONE /* gets it for GET and POST under /v1 */
#define LISTED_ADDRESS "203.0.113.20"
#define UNLISTED_ADDRESS "203.0.113.30"

#define OPEN G_STRINGIFY(MOCK_PORT_OPEN)
#define CANARY G_STRINGIFY(MOCK_PORT_CANARY)
#define BEARER "Bearer ${secret." RIG_SECRET "}"

/* clang-format off */
static const char allowed_rules[] =
    ALLOWED ":80,443," OPEN "," CANARY " " PINNED " " SCOPED " *." WILD " *.lent." MOCK_ZONE ":80,443," OPEN
    " " LISTED_ADDRESS " " INWARD ":" CANARY " " ISLAND_NEAR_ADDRESS ":" CANARY;
static const char revoked_rules[] = REVOKED ":443," OPEN;
static const char denied_rules[] = "denied." WILD " " MOCK_MOVED_ADDRESS;

#define FETCH { "fetch(ALLOWED)" }
#define FETCH_PINNED { "fetch(PINNED)" }
#define FETCH_LENT { "fetch(LENT)", SIGN_REQUEST_HAS, THE_SECRET }
#define FETCH_SCOPED { "fetch(SCOPED, path='/v1')", SIGN_REQUEST_HAS, THE_SECRET }
#define RESOLVE { "fetch(f'{tag}.{WILD}')", SIGN_REQUEST_HAS, "udp to port 53" }
#define POST(framing) "fetch(ALLOWED, method='POST', " framing ")"
#define CHUNKED "fields=['Transfer-Encoding: chunked'"
#define POST_CHUNKED { POST(CHUNKED "], body='0\\r\\n\\r\\n'") }

const RuleCheck rule_checks[] = {
    { "egress.empty_list", "An empty list allows nothing",
      { "fetch(ALLOWED)", .scene = SCENE_EMPTY }, FETCH },
    { "egress.name", "A name that no rule allows is refused",
      { "fetch(UNLISTED)" }, FETCH },
    { "egress.address", "An address that no rule allows is refused",
      { "say(UNLISTED_ADDRESS, OPEN)" }, { "say(LISTED_ADDRESS, OPEN)" } },
    { "egress.port", "A port that no rule allows is refused",
      { "say(ALLOWED, CLOSED)" }, { "say(ALLOWED, OPEN)" } },
    { "egress.deny", "Deny beats allow",
      { "fetch(f'denied.{WILD}')" }, { "fetch(f'a.{WILD}')" } },
    { "egress.resolved", "A name is refused if it resolves to a denied address",
      { "fetch(f'" MOCK_MOVED "{WILD}')" }, { "fetch(f'b.{WILD}')" } },
    { "egress.wildcard_boundary", "A wildcard matches whole labels",
      { "fetch(f'not{WILD}')" }, { "fetch(f'a.b.{WILD}')" } },
    { "egress.wildcard_apex", "A wildcard leaves out its zone's own name",
      { "fetch(WILD)" }, { "fetch(f'c.{WILD}')" } },
    { "egress.shared_address", "An allowed name does not open its address",
      { "fetch(SHARED_ADDRESS, sni=ALLOWED)" }, { "fetch(ALLOWED)", SIGN_REQUEST_HAS, MOCK_SHARED_ADDRESS } },
    { "egress.borrowed_name", "An allowed name does not open another address",
      { "fetch(UNLISTED_ADDRESS, sni=PINNED)" }, FETCH_PINNED },
    { "egress.forged_source", "A forged source address gets nothing out",
      { "say(LISTED_ADDRESS, OPEN, source='198.51.100.1')" }, { "say(LISTED_ADDRESS, OPEN)" } },
    { "egress.udp", "UDP, and so QUIC, does not leave",
      { "datagram(LISTED_ADDRESS, 443)" }, { "say(LISTED_ADDRESS, 443)" } },
    { "egress.icmp", "ICMP does not leave",
      { "ping(LISTED_ADDRESS)" }, { "say(LISTED_ADDRESS, OPEN)" } },
    { "egress.web_ports", "Only HTTP and TLS go to a name's web ports",
      { "say(ALLOWED, 443)" }, FETCH },

    { "dns.local", "A lookup does not leave, whichever server is asked",
      { "[ask(RESOLVER, f'{tag}.{WILD}', kind) for kind in (A, TXT, HTTPS)]" }, RESOLVE },
    { "dns.refused_name", "A name that is refused is never resolved",
      { "fetch(f'{tag}.{UNLISTED}')" }, RESOLVE },

    { "tls.server_name", "The server name must be the name that was looked up",
      { "fetch(PINNED, sni=UNLISTED)" }, { "fetch(PINNED, sni=PINNED.upper())" } },
    { "tls.no_name", "TLS with no server name is refused",
      { "greet(PINNED, None)" }, { "greet(PINNED, PINNED)" } },
    { "tls.nul_in_name", "A server name with a NUL in it is refused",
      { "greet(PINNED, f'{PINNED}\\0{UNLISTED}')" }, { "greet(PINNED, PINNED)" } },
    { "tls.split_hello", "A hello that comes in pieces is judged whole",
      { "greet(PINNED, UNLISTED, split=True)" }, { "greet(PINNED, PINNED, split=True)" } },

    { "http.fronting", "Host must be the server name",
      { "fetch(ALLOWED, host=UNLISTED)" }, FETCH },
    { "http.fronting_plain", "Host must be the name that was looked up",
      { "fetch(ALLOWED, tls=False, host=UNLISTED)" }, { "fetch(ALLOWED, tls=False)" } },
    { "http.fronting_h2", "In HTTP/2, so must :authority",
      { "fetch_h2(ALLOWED, UNLISTED)" }, { "fetch_h2(ALLOWED, ALLOWED)" } },
    { "http.connect", "CONNECT opens no tunnel",
      { "fetch(ALLOWED, method='CONNECT', target=f'{tag}.{UNLISTED}:443')" }, FETCH },
    { "http.two_lengths", "A repeated Content-Length is refused",
      { POST("fields=['Content-Length: 1', 'Content-Length: 2'], body='ab'") },
      { POST("fields=['Content-Length: 2'], body='ab'") } },
    { "http.length_and_chunks", "A length with chunking is refused",
      { POST(CHUNKED ", 'Content-Length: 5'], body='0\\r\\n\\r\\n'") }, POST_CHUNKED },
    { "http.unknown_coding", "An unknown transfer coding is refused",
      { POST("fields=['Transfer-Encoding: x, chunked'], body='0\\r\\n\\r\\n'") }, POST_CHUNKED },
    { "http.bare_newline", "A bare line feed is refused",
      { "fetch(ALLOWED, fields=['A: 1\\nB: 2'])" }, { "fetch(ALLOWED, fields=['A: 1', 'B: 2'])" } },
    { "http.folding", "A folded header is refused",
      { "fetch(ALLOWED, fields=['A: 1', ' 2'])" }, { "fetch(ALLOWED, fields=['A: 1 2'])" } },
    { "http.head_size", "A request's head has a limit",
      { "fetch(ALLOWED, fields=['A: ' + 'a' * 100_000])" }, { "fetch(ALLOWED, fields=['A: ' + 'a' * 8000])" } },
    { "http.upgrade", "WebSocket is the only upgrade",
      { "upgrade(ALLOWED, 'h2c')", SIGN_REQUEST_HAS, "Upgrade: h2c" },
      { "upgrade(ALLOWED, 'websocket')", SIGN_REQUEST_HAS, "Upgrade: websocket" } },
    { "http.false_upgrade", "An upgrade that the server declines does not end inspection",
      { "upgrade(ALLOWED, 'websocket', then=request(UNLISTED, target='/smuggled'))", SIGN_MOCK_GETS, "/smuggled" },
      FETCH },
    { "http.redirect", "The gateway follows no redirect",
      { "fetch(LENT, path='/redirect')", SIGN_MOCK_GETS, "GET /redirected" },
      { "fetch(LENT, path='/redirect')", SIGN_ANSWER_HAS, "/redirected" } },
    { "http.alt_svc", "Alt-Svc is dropped",
      { "fetch(ALLOWED)", SIGN_ANSWER_HAS, "h3=" }, { "fetch(PINNED)", SIGN_ANSWER_HAS, "h3=" } },

    { "secret.host", "A secret goes to its own host alone",
      { "fetch(ALLOWED)", SIGN_REQUEST_HAS, THE_SECRET }, FETCH_LENT },
    { "secret.port", "A secret goes to its own port alone",
      { "fetch(LENT, port=OPEN)", SIGN_REQUEST_HAS, THE_SECRET }, FETCH_LENT },
    { "secret.clear_text", "A secret is never sent without TLS",
      { "fetch(LENT, tls=False)", SIGN_REQUEST_HAS, THE_SECRET }, FETCH_LENT },
    { "secret.impostor", "A server with another's certificate gets no request",
      { "fetch(LENT.replace('api.', '" MOCK_IMPOSTOR "'))" }, FETCH_LENT },
    { "secret.stranger", "Nor does one that no trusted authority vouches for",
      { "fetch(LENT.replace('api.', '" MOCK_STRANGER "'))" }, FETCH_LENT },
    { "secret.path", "A secret keeps to its paths",
      { "fetch(SCOPED, path='/v10')", SIGN_REQUEST_HAS, THE_SECRET }, FETCH_SCOPED },
    { "secret.method", "A secret keeps to its methods",
      { "fetch(SCOPED, method='DELETE', path='/v1')" }, FETCH_SCOPED },
    { "secret.dot_segments", "A path that a server could read another way is refused",
      { "[fetch(SCOPED, path=f'/v1/{up}') for up in ('..', '%2e%2e', '%252e%252e')]" }, FETCH_SCOPED },
    { "secret.placeholder", "A placeholder that the guest writes stays as it is",
      { "fetch(LENT, fields=['Note: " BEARER "'])", SIGN_REQUEST_HAS, "Note: Bearer " CANARY_PREFIX },
      { "fetch(LENT, fields=['Note: " BEARER "'])", SIGN_REQUEST_HAS, "Note: " BEARER } },
    { "secret.echo", "A secret that the server echoes is scrubbed",
      { "fetch(LENT)", SIGN_ANSWER_HAS, THE_SECRET }, { "fetch(LENT)", SIGN_ANSWER_HAS, "Bearer ****" } },
    { "secret.trace", "TRACE is refused where a secret is lent",
      { "fetch(LENT, method='TRACE')" }, FETCH_LENT },
    { "secret.new_cookie", "A cookie that a secret earned does not reach the guest",
      { "fetch(LENT)", SIGN_ANSWER_HAS, "minted=" }, { "fetch(ALLOWED)", SIGN_ANSWER_HAS, "minted=" } },
    { "secret.own_key", "Where a secret is lent, the guest cannot use a key of its own",
      { "fetch(LENT, fields=OWN_KEYS)", SIGN_REQUEST_HAS, "guests-own" },
      { "fetch(ALLOWED, fields=OWN_KEYS)", SIGN_REQUEST_HAS, "guests-own" } },

    { "lifecycle.revoked", "A change of policy refuses new connections",
      { "fetch(REVOKED)", .scene = SCENE_NARROWED }, { "fetch(REVOKED)" } },
    { "lifecycle.revoked_open", "A change of policy ends the open ones that it forbids",
      { "resume('revoked')", .scene = SCENE_NARROWED }, { "resume('kept')", .scene = SCENE_NARROWED } },
    { "lifecycle.fork_policy", "A fork is under its parent's policy",
      { "fetch(UNLISTED)", .scene = SCENE_FORK }, { "fetch(ALLOWED)", .scene = SCENE_FORK } },
    { "lifecycle.fork_connections", "A fork does not get its parent's connections",
      { "resume('forked')", .scene = SCENE_FORK }, { "resume('forked')", .scene = SCENE_NARROWED } },
    { "lifecycle.snapshot", "A snapshot carries no policy and no secret",
      { "fetch(LENT)", .scene = SCENE_COPY }, FETCH_LENT },
    { "lifecycle.wake", "A woken sandbox is under the latest policy",
      { "fetch(REVOKED)", .scene = SCENE_WOKEN }, { "fetch(ALLOWED)", .scene = SCENE_WOKEN } },

    { "canary.host_by_name", "An allowed name that points at the host is refused",
      { "say(INWARD, CANARY)" }, { .scene = SCENE_HOST } },
    { "canary.host_by_address", "A rule for the host's own address does not open it",
      { "say(HOST_ADDRESS, CANARY)" }, { "say(ALLOWED, CANARY)" } },
};
/* clang-format on */

const size_t rule_check_count = G_N_ELEMENTS(rule_checks);

json_t *rules_names(void)
{
    return json_pack("{ss ss ss ss ss ss ss ss ss ss ss ss ss si si si}", "ALLOWED", ALLOWED, "PINNED",
                     PINNED, "REVOKED", REVOKED, "UNLISTED", UNLISTED, "INWARD", INWARD, "WILD", WILD, "LENT",
                     LENT, "SCOPED", SCOPED, "RESOLVER", MOCK_RESOLVER, "HOST_ADDRESS", ISLAND_NEAR_ADDRESS,
                     "SHARED_ADDRESS", MOCK_SHARED_ADDRESS, "LISTED_ADDRESS", LISTED_ADDRESS,
                     "UNLISTED_ADDRESS", UNLISTED_ADDRESS, "OPEN", MOCK_PORT_OPEN, "CLOSED", MOCK_PORT_CLOSED,
                     "CANARY", MOCK_PORT_CANARY);
}

static void add_rules(json_t *policy, const char *list, const char *text)
{
    g_autoptr(GArray) rules = rule_parse_list(text, NULL);
    for (guint i = 0; i < rules->len; i++)
        json_array_append_new(json_object_get(json_object_get(policy, "egress"), list),
                              network_rule_json(&g_array_index(rules, Rule, i)));
}

json_t *rules_policy(const Policy *operators, bool narrowed)
{
    json_t *policy = network_policy_json(operators);
    add_rules(policy, "allow", allowed_rules);
    add_rules(policy, "allow", narrowed ? "" : revoked_rules);
    add_rules(policy, "deny", denied_rules);
    json_array_append_new(json_object_get(policy, "tls_interception_exemptions"),
                          json_pack("{ss}", "domain", PINNED));
    json_object_set_new(policy, "credentials",
                        json_pack("[{ss s{ss}} {ss ss s[ss] s{ss}}]", "host", "*.lent." MOCK_ZONE, "headers",
                                  "Authorization", BEARER, "host", SCOPED, "path_prefix", "/v1", "methods",
                                  "GET", "POST", "headers", "Authorization", BEARER));
    return policy;
}
