#include "gateway/credential.h"

#include "base/crypto.h"
#include "gateway/request_path.h"
#include "http/message.h"

#include <string.h>

#define OPENER "${secret."
#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-."
#define HEADER_NAME_MAX_BYTES 128
#define RENDERED_MAX_BYTES (2UL * POLICY_VALUE_MAX_BYTES)

bool secret_name_check(const char *name, GError **error)
{
    size_t size = strspn(name, NAME_CHARACTERS);
    return (size > 0 && size <= SECRET_NAME_MAX_BYTES && !name[size]) ||
           fail(error, BERTH_ERROR_INVALID,
                "a secret's name is 1 to %d letters, digits, \"_\", \"-\" or \".\"", SECRET_NAME_MAX_BYTES);
}

bool secret_value_check(const char *value, size_t size, GError **error)
{
    if (size > POLICY_VALUE_MAX_BYTES)
        return fail(error, BERTH_ERROR_TOO_LARGE, "the value is longer than the limit of %d bytes",
                    POLICY_VALUE_MAX_BYTES);
    if (size == 0)
        return fail(error, BERTH_ERROR_INVALID, "the value is empty");
    if (!http_is_field_value(value, size))
        return fail(error, BERTH_ERROR_INVALID,
                    "the value holds a line break or another control character, which no header can carry");
    /* The origin would strip it, and echo something that the scrubber does not know. */
    return (!g_ascii_isspace(value[0]) && !g_ascii_isspace(value[size - 1])) ||
           fail(error, BERTH_ERROR_INVALID, "the value starts or ends with white space");
}

const char *secret_find(StringList secrets, const char *name)
{
    size_t size = strlen(name);
    for (const char *s = string_list_next(secrets, NULL); s; s = string_list_next(secrets, s))
        if (strncmp(s, name, size) == 0 && s[size] == '=')
            return s + size + 1;
    return NULL;
}

/* The name in the placeholder at *text, which then points past it. */
static char *take_placeholder(const char **text, GError **error)
{
    const char *start = *text + strlen(OPENER), *end = strchr(start, '}');
    if (!end)
        return fail_null(error, BERTH_ERROR_INVALID, "a placeholder has no \"}\"; write ${secret.NAME}");
    g_autofree char *name = g_strndup(start, (size_t)(end - start));
    *text = end + 1;
    return secret_name_check(name, error) ? g_steal_pointer(&name) : NULL;
}

static bool check_value(const char *value, GPtrArray *secret_names, GError **error)
{
    if (!secret_value_check(value, strlen(value), error))
        return false;
    for (const char *at = strstr(value, "${"); at; at = strstr(at, "${")) {
        /* A misspelt placeholder would be sent as it stands, and fail far from its cause. */
        if (!g_str_has_prefix(at, OPENER))
            return fail(error, BERTH_ERROR_INVALID, "the only placeholder is ${secret.NAME}");
        g_autofree char *name = take_placeholder(&at, error);
        if (!name)
            return false;
        if (secret_names && !g_ptr_array_find_with_equal_func(secret_names, name, g_str_equal, NULL))
            g_ptr_array_add(secret_names, g_steal_pointer(&name));
    }
    return true;
}

static bool check_header(const HttpHeaders *all, const HttpField *header, GPtrArray *secret_names,
                         GError **error)
{
    static const char *const structural[] = {
        "Host",  "Content-Length", "Transfer-Encoding", "Connection", "Keep-Alive",      "Proxy-Connection",
        "TE",    "Trailer",        "Upgrade",           "Expect",     "Accept-Encoding", "HTTP2-Settings",
        "Range", "Request-Range",
    };
    size_t size = strlen(header->name);
    if (!http_is_token(header->name, size) || size > HEADER_NAME_MAX_BYTES)
        return fail(error, BERTH_ERROR_INVALID,
                    "a header's name is up to %d letters, digits and signs such as \"-\", with no \":\"",
                    HEADER_NAME_MAX_BYTES);
    for (size_t i = 0; i < G_N_ELEMENTS(structural); i++)
        if (g_ascii_strcasecmp(header->name, structural[i]) == 0)
            return fail(error, BERTH_ERROR_INVALID, "the gateway writes this header itself");
    if (http_headers_count(all, header->name) > 1)
        return fail(error, BERTH_ERROR_INVALID, "the header is given twice");
    return check_value(header->value, secret_names, error);
}

static bool check_prefix(const char *prefix, GError **error)
{
    if (!http_is_target(prefix) || strpbrk(prefix, "?*") || strlen(prefix) > CREDENTIAL_PATH_MAX_BYTES)
        return fail(error, BERTH_ERROR_INVALID,
                    "give a percent-encoded path such as \"/v1\", of up to %d bytes, with no query or \"*\"; "
                    "it covers all below it",
                    CREDENTIAL_PATH_MAX_BYTES);
    return request_path_check(prefix, error);
}

static bool check_methods(char **methods, GError **error)
{
    if (!methods[0] || g_strv_length(methods) > CREDENTIAL_METHODS_MAX)
        return fail(error, BERTH_ERROR_INVALID, "list 1 to %d methods, or leave the list out for all",
                    CREDENTIAL_METHODS_MAX);
    for (char **method = methods; *method; method++) {
        if (!**method || (*method)[strspn(*method, G_CSET_A_2_Z "-")])
            return fail(error, BERTH_ERROR_INVALID, "a method is a word in capitals, such as \"GET\"");
        if (strcmp(*method, "TRACE") == 0 || strcmp(*method, "CONNECT") == 0)
            return fail(error, BERTH_ERROR_INVALID, "%s never carries a credential", *method);
    }
    return true;
}

static bool blame(const char *field, const char *part, const char *name, const char *message, GError **error)
{
    g_autofree char *shown =
        name ? g_utf8_make_valid(name, (gssize)strnlen(name, HEADER_NAME_MAX_BYTES)) : NULL;
    g_autofree char *path = g_strjoin(".", field, part, shown, NULL);
    return fail_field(error, BERTH_ERROR_INVALID, path, "%s: %s", path, message);
}

bool credential_check(const Credential *credential, const char *field, GPtrArray *secret_names,
                      GError **error)
{
    const HttpHeaders *headers = &credential->headers;
    g_autoptr(GError) cause = NULL;
    if (credential->host.kind != PATTERN_NAME && credential->host.kind != PATTERN_WILDCARD)
        return blame(field, "host", NULL, "give a name, such as api.example.com or *.example.com", error);
    if (credential->port == 0 || credential->port == 80)
        return blame(field, "port", NULL, "credentials are sent only over TLS; give its port, such as 443",
                     error);
    if (credential->path_prefix && !check_prefix(credential->path_prefix, &cause))
        return blame(field, "path_prefix", NULL, cause->message, error);
    if (credential->methods && !check_methods(credential->methods, &cause))
        return blame(field, "methods", NULL, cause->message, error);
    if (headers->count == 0 || headers->count > POLICY_HEADERS_MAX)
        return blame(field, "headers", NULL, "give 1 to " G_STRINGIFY(POLICY_HEADERS_MAX) " headers", error);
    for (size_t i = 0; i < headers->count; i++)
        if (!check_header(headers, &headers->fields[i], secret_names, &cause))
            return blame(field, "headers", headers->fields[i].name, cause->message, error);
    return true;
}

bool credential_names_secret(const char *value)
{
    return strstr(value, OPENER);
}

/* Into a buffer that never grows, so that no copy of a secret is left behind. */
static bool fill_in(const char *value, StringList secrets, char *out, GError **error)
{
    for (size_t used = 0; *value;) {
        const char *part = value;
        size_t size = 1;
        if (g_str_has_prefix(value, OPENER)) {
            g_autofree char *name = take_placeholder(&value, error);
            if (!name)
                return false;
            part = secret_find(secrets, name);
            if (!part)
                return fail(error, BERTH_ERROR_NOT_FOUND,
                            "the secret \"%s\" does not exist, or may not be sent to this host", name);
            size = strlen(part);
            if (!secret_value_check(part, size, error))
                return fail_prefix(error, "the secret \"%s\"", name);
        } else {
            value++;
        }
        if (used + size > RENDERED_MAX_BYTES)
            return fail(error, BERTH_ERROR_TOO_LARGE, "with its secrets, a header is longer than %lu bytes",
                        RENDERED_MAX_BYTES);
        memcpy(out + used, part, size);
        used += size;
    }
    return true;
}

char *credential_render(const char *value, StringList secrets, GError **error)
{
    auto_wiped char *plain = g_malloc0(RENDERED_MAX_BYTES + 1);
    if (!fill_in(value, secrets, plain, error))
        return NULL;
    if (g_ascii_strncasecmp(plain, CREDENTIAL_BASIC, strlen(CREDENTIAL_BASIC)) != 0 || !strchr(plain, ':'))
        return g_strdup(plain);
    const char *pair = plain + strlen(CREDENTIAL_BASIC);
    auto_wiped char *encoded = g_base64_encode((const uint8_t *)pair, strlen(pair));
    return g_strconcat(CREDENTIAL_BASIC, encoded, NULL);
}
