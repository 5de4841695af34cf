/* A policy as bytes. Patterns are kept as text, so that what is decoded has been through the same parser as
 * what people type. */
#include "gateway/policy.h"
#include "wire/codec.h"

#include <stdlib.h>
#include <string.h>

#define METHODS_MAX 256

/* Moves a count, and gives it. */
static size_t count_codec(Codec *codec, size_t count, size_t most)
{
    uint32_t value = (uint32_t)count;
    codec_u32(codec, &value);
    codec_require(codec, codec->writing || value <= most);
    return codec->failed ? 0 : value;
}

static void owned_string_codec(Codec *codec, char **value)
{
    const char *text = *value;
    codec_string(codec, &text);
    if (!codec->writing)
        *value = g_strdup(text);
}

/* Moves whether an optional value is there, and gives that. */
static bool presence_codec(Codec *codec, const void *value)
{
    bool present = value != NULL;
    codec_bool(codec, &present);
    return present;
}

static void pattern_codec(Codec *codec, Pattern *pattern)
{
    Rule rule = { .pattern = *pattern };
    g_autofree char *text = codec->writing ? rule_format(&rule) : NULL;
    owned_string_codec(codec, &text);
    if (codec->writing)
        return;
    codec_require(codec, rule_parse(text, &rule, NULL) && rule.port_count == 0);
    *pattern = rule.pattern;
}

static void rule_codec(Codec *codec, Rule *rule)
{
    pattern_codec(codec, &rule->pattern);
    codec_bool(codec, &rule->allow);
    codec_bool(codec, &rule->reaches_private);
    size_t port_count = count_codec(codec, rule->port_count, POLICY_PORTS_MAX);
    for (size_t i = 0; i < port_count; i++)
        codec_u16(codec, &rule->ports[i]);
    const char *profile = rule->profile;
    codec_string(codec, &profile);
    if (codec->writing)
        return;
    rule->port_count = (uint8_t)port_count;
    codec_require(codec, g_strlcpy(rule->profile, profile, sizeof rule->profile) < sizeof rule->profile);
}

static void methods_codec(Codec *codec, char ***methods)
{
    size_t count = count_codec(codec, *methods ? g_strv_length(*methods) : 0, METHODS_MAX);
    if (!*methods)
        *methods = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        owned_string_codec(codec, &(*methods)[i]);
}

static void headers_codec(Codec *codec, HttpHeaders *headers)
{
    size_t count = count_codec(codec, headers->count, POLICY_HEADERS_MAX);
    for (size_t i = 0; i < count; i++) {
        const char *name = codec->writing ? headers->fields[i].name : NULL;
        const char *value = codec->writing ? headers->fields[i].value : NULL;
        codec_string(codec, &name);
        codec_string(codec, &value);
        if (codec->writing)
            continue;
        codec_require(codec, http_is_token(name, strlen(name)) && strlen(value) <= POLICY_VALUE_MAX_BYTES &&
                                 http_is_field_value(value, strlen(value)));
        http_headers_add(headers, name, value);
    }
}

static void credential_codec(Codec *codec, Credential *credential)
{
    pattern_codec(codec, &credential->host);
    codec_u16(codec, &credential->port);
    if (presence_codec(codec, credential->path_prefix))
        owned_string_codec(codec, &credential->path_prefix);
    if (presence_codec(codec, credential->methods))
        methods_codec(codec, &credential->methods);
    headers_codec(codec, &credential->headers);
}

/* Moves an array's length, and makes room when reading. */
static size_t length_codec(Codec *codec, GArray *array)
{
    size_t count = count_codec(codec, array->len, POLICY_RULES_MAX);
    if (!codec->writing)
        g_array_set_size(array, (guint)count);
    return count;
}

static void policy_codec(Codec *codec, Policy *policy)
{
    codec_bool(codec, &policy->default_allow);
    codec_bool(codec, &policy->intercept);
    for (size_t i = 0, count = length_codec(codec, policy->rules); i < count && !codec->failed; i++)
        rule_codec(codec, &g_array_index(policy->rules, Rule, i));
    for (size_t i = 0, count = length_codec(codec, policy->exemptions); i < count && !codec->failed; i++)
        pattern_codec(codec, &g_array_index(policy->exemptions, Pattern, i));
    size_t count = count_codec(codec, policy->credentials->len, POLICY_CREDENTIALS_MAX);
    for (size_t i = 0; i < count; i++)
        credential_codec(codec,
                         codec->writing ? policy->credentials->pdata[i] : policy_add_credential(policy));
}

GBytes *policy_encode(const Policy *policy)
{
    Codec codec = codec_writer();
    codec_u8(&codec, &(uint8_t){ POLICY_FORMAT_VERSION });
    policy_codec(&codec, (Policy *)policy);
    g_assert(!codec.failed);
    return g_bytes_new_with_free_func(codec.out, codec.used, free, codec.out);
}

Policy *policy_decode(const void *data, size_t size, GError **error)
{
    Codec codec = codec_reader(data, size);
    uint8_t version = 0;
    codec_u8(&codec, &version);
    if (version > POLICY_FORMAT_VERSION)
        return fail_null(error, BERTH_ERROR_UNSUPPORTED,
                         "the network policy has format %u, which needs a newer Berth", version);
    codec_require(&codec, version > 0 && size <= POLICY_MAX_BYTES);
    g_autoptr(Policy) policy = policy_new();
    policy_codec(&codec, policy);
    /* What follows could be a restriction, so it cannot be ignored. */
    if (codec.failed || codec.left > 0)
        return fail_null(error, BERTH_ERROR_CORRUPT, "the network policy is damaged, or over a limit");
    return g_steal_pointer(&policy);
}
