#include "api/e2b/network.h"

#include "api/e2b/call.h"

#include <string.h>

#define EVERYTHING "0.0.0.0/0"
#define HTTPS_PORT 443
#define THEIR_SECRET "${e2b.secrets."
#define OUR_SECRET "${secret."

/* `has_everything` is set in place of adding that range. */
static bool read_rules(const json_t *network, const char *field, bool allow, GArray *rules,
                       bool *has_everything, GError **error)
{
    json_t *list = NULL, *item;
    if (!field_array(network, field, &list, error))
        return false;
    size_t i;
    json_array_foreach (list, i, item) {
        Rule rule;
        if (!value_check_string(item, field, error))
            return false;
        const char *text = json_string_value(item);
        if (!rule_parse(text, &rule, error))
            return fail_prefix(error, "%s", field);
        if (!allow && rule.pattern.kind != PATTERN_RANGE)
            return fail(error, BERTH_ERROR_INVALID, "%s takes addresses and CIDRs, not %.64s", field, text);
        rule.allow = allow;
        if (g_str_equal(text, EVERYTHING))
            *has_everything = true;
        else
            g_array_append_val(rules, rule);
    }
    return true;
}

static bool has_name(const GArray *rules)
{
    for (guint i = 0; i < rules->len; i++)
        if (g_array_index(rules, Rule, i).pattern.kind != PATTERN_RANGE)
            return true;
    return false;
}

static bool read_lists(const json_t *network, Wish internet, Policy *policy, GError **error)
{
    g_autoptr(GArray) denials = g_array_new(FALSE, FALSE, sizeof(Rule));
    bool allows_all = false, denies_all = internet == WISH_NO;
    if (!read_rules(network, "allowOut", true, policy->rules, &allows_all, error) ||
        !read_rules(network, "denyOut", false, denials, &denies_all, error))
        return false;
    if (!denies_all && has_name(policy->rules))
        return fail(error, BERTH_ERROR_INVALID,
                    "a domain in allowOut needs " EVERYTHING
                    " (ALL_TRAFFIC) in denyOut, or all else stays allowed");
    policy->default_allow = allows_all || !denies_all;
    if (!allows_all && !denies_all)
        g_array_append_vals(policy->rules, denials->data, denials->len);
    return true;
}

static bool add_header(Credential *credential, const char *name, const char *value, GError **error)
{
    g_autoptr(GString) ours = g_string_new(value);
    g_string_replace(ours, THEIR_SECRET, OUR_SECRET, 0);
    if (strstr(ours->str, "${e2b.identity."))
        return e2b_fail_unsupported("identity tokens; put the credential in a secret", error);
    if (strstr(ours->str, "${e2b."))
        return fail(error, BERTH_ERROR_INVALID,
                    "the header %.64s has a placeholder that is not " THEIR_SECRET "NAME}", name);
    http_headers_add(&credential->headers, name, ours->str);
    return true;
}

static bool read_transform(Policy *policy, const char *host, const json_t *rules, GError **error)
{
    Rule parsed;
    json_t *headers = NULL, *value;
    if (!json_is_array(rules) || json_array_size(rules) > 1)
        return fail(error, BERTH_ERROR_INVALID, "expected an array of one rule");
    if (!rule_parse(host, &parsed, error) ||
        !field_string_map(json_array_get(rules, 0), "transform.headers", &headers, error))
        return false;
    if (json_object_size(headers) == 0)
        return true;
    Credential *credential = policy_add_credential(policy);
    credential->host = parsed.pattern;
    credential->port = parsed.port_count ? parsed.ports[0] : HTTPS_PORT;
    const char *name;
    json_object_foreach (headers, name, value)
        if (!add_header(credential, name, json_string_value(value), error))
            return false;
    return true;
}

Policy *e2b_network_read_egress(const json_t *network, Wish internet, GError **error)
{
    g_autoptr(Policy) policy = policy_new();
    policy->intercept = false;
    json_t *transforms = NULL, *proxy = NULL, *rules;
    if (!read_lists(network, internet, policy, error) ||
        !field_object(network, "rules", &transforms, error) ||
        !field_object(network, "egressProxy", &proxy, error) ||
        (proxy && !e2b_fail_unsupported(
                      "egressProxy; its operator can set one proxy for all, in [egress] proxy", error)))
        return NULL;
    const char *host;
    json_object_foreach (transforms, host, rules) {
        if (!read_transform(policy, host, rules, error)) {
            fail_prefix(error, "rules for %.64s", host);
            return NULL;
        }
    }
    return g_steal_pointer(&policy);
}

bool e2b_network_read_ingress(const json_t *network, Terms *terms, GError **error)
{
    const char *mask = "";
    json_t *ports = NULL, *port;
    bool exposes_loopback = terms->ports_are_public = true;
    if (!field_bool(network, "allowPublicTraffic", &terms->ports_are_public, error) ||
        !field_bool(network, "exposeLocalhostPorts", &exposes_loopback, error) ||
        !field_string(network, "maskRequestHost", &mask, error) ||
        !field_array(network, "httpsPorts", &ports, error))
        return false;
    if (!exposes_loopback)
        return e2b_fail_unsupported(
            "exposeLocalhostPorts: false; allowPublicTraffic: false makes every port private", error);
    if (!g_str_is_ascii(mask) || !http_is_field_value(mask, strlen(mask)) ||
        g_strlcpy(terms->host_mask, mask, sizeof terms->host_mask) >= sizeof terms->host_mask)
        return fail(error, BERTH_ERROR_INVALID, "maskRequestHost must be a host, such as localhost:${PORT}");
    size_t i;
    json_array_foreach (ports, i, port) {
        if (i == TERMS_TLS_PORTS_MAX || json_integer_value(port) < 1 || json_integer_value(port) > UINT16_MAX)
            return fail(error, BERTH_ERROR_INVALID, "httpsPorts takes up to %d ports", TERMS_TLS_PORTS_MAX);
        terms->tls_ports[i] = (uint16_t)json_integer_value(port);
    }
    return true;
}

bool e2b_network_read_wish(const json_t *body, Wish *internet, GError **error)
{
    bool allowed = true;
    bool read = field_bool(body, "allow_internet_access", &allowed, error);
    *internet = !json_is_boolean(json_object_get(body, "allow_internet_access")) ? WISH_UNSAID
                : allowed                                                        ? WISH_YES
                                                                                 : WISH_NO;
    return read;
}

static json_t *transforms_json(const GPtrArray *credentials)
{
    json_t *by_host = json_object();
    for (guint i = 0; i < credentials->len; i++) {
        const Credential *credential = credentials->pdata[i];
        json_t *headers = json_object();
        for (size_t j = 0; j < credential->headers.count; j++) {
            g_autoptr(GString) theirs = g_string_new(credential->headers.fields[j].value);
            g_string_replace(theirs, OUR_SECRET, THEIR_SECRET, 0);
            json_object_set_new(headers, credential->headers.fields[j].name, json_string(theirs->str));
        }
        g_autofree char *host = rule_format(
            &(Rule){ credential->host, .ports = { credential->port }, credential->port != HTTPS_PORT });
        json_object_set_new(by_host, host, json_pack("[{s{so}}]", "transform", "headers", headers));
    }
    return by_host;
}

static void put_unless_empty(json_t *object, const char *name, json_t *given)
{
    g_autoptr(json_t) value = given;
    if (json_array_size(value) || json_object_size(value) || json_string_length(value))
        json_object_set(object, name, value);
}

json_t *e2b_network_json(const Policy *policy, const Terms *terms)
{
    json_t *allowed = json_array(), *denied = json_array(), *tls_ports = json_array();
    for (guint i = 0; i < policy->rules->len; i++) {
        const Rule *rule = &g_array_index(policy->rules, Rule, i);
        g_autofree char *text = rule_format(rule);
        json_array_append_new(rule->allow ? allowed : denied, json_string(text));
    }
    if (!policy->default_allow)
        json_array_append_new(denied, json_string(EVERYTHING));
    for (size_t i = 0; i < TERMS_TLS_PORTS_MAX && terms->tls_ports[i]; i++)
        json_array_append_new(tls_ports, json_integer(terms->tls_ports[i]));

    json_t *network =
        json_pack("{sb sb}", "allowPublicTraffic", terms->ports_are_public, "exposeLocalhostPorts", true);
    put_unless_empty(network, "allowOut", allowed);
    put_unless_empty(network, "denyOut", denied);
    put_unless_empty(network, "rules", transforms_json(policy->credentials));
    put_unless_empty(network, "maskRequestHost", json_string(terms->host_mask));
    put_unless_empty(network, "httpsPorts", tls_ports);
    return network;
}
