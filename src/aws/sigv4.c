#include "aws/sigv4.h"

#include "base/clock.h"

#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DAY_DIGITS 8

void aws_key_clear(AwsKey *key)
{
    g_free(key->id);
    wipe_and_free(key->secret);
    wipe_and_free(key->token);
    *key = (AwsKey){ 0 };
}

void sigv4_append(GString *target, const char *text, const char *kept)
{
    for (; *text; text++) {
        if (g_ascii_isalnum(*text) || strchr("-._~", *text) || strchr(kept, *text))
            g_string_append_c(target, *text);
        else
            g_string_append_printf(target, "%%%02X", (uint8_t)*text);
    }
}

/* By name, and then by value. */
static int compare_params(const void *a, const void *b)
{
    const char *x = *(char *const *)a, *y = *(char *const *)b;
    size_t x_size = strcspn(x, "="), y_size = strcspn(y, "=");
    int order = strncmp(x, y, MIN(x_size, y_size));
    if (order == 0 && x_size != y_size)
        return x_size < y_size ? -1 : 1;
    return order ?: strcmp(x, y);
}

static void append_target(GString *out, const char *target)
{
    const char *query = strchrnul(target, '?');
    g_string_append_printf(out, "%.*s\n", (int)(query - target), target);
    g_auto(GStrv) params = g_strsplit(*query ? query + 1 : "", "&", 0);
    qsort((void *)params, g_strv_length(params), sizeof *params, compare_params);
    for (char **param = params; *param; param++)
        g_string_append_printf(out, "%s%s%s", param == params ? "" : "&", *param,
                               strchr(*param, '=') ? "" : "=");
    g_string_append_c(out, '\n');
}

static int compare_fields(const void *a, const void *b)
{
    return g_ascii_strcasecmp(((const HttpField *)a)->name, ((const HttpField *)b)->name);
}

/* With no space at either end, and one for each run within. */
static void append_value(GString *out, const char *value)
{
    for (value += strspn(value, " \t"); *value;) {
        size_t word = strcspn(value, " \t");
        g_string_append_len(out, value, (gssize)word);
        value += word + strspn(value + word, " \t");
        if (*value)
            g_string_append_c(out, ' ');
    }
}

/* Also lists the headers' names. */
static Digest hash_request(const Sigv4Request *request, HttpHeaders *headers, GString *names)
{
    g_autoptr(GString) text = g_string_new(request->method);
    append_target(g_string_append_c(text, '\n'), request->target);
    qsort(headers->fields, headers->count, sizeof *headers->fields, compare_fields);
    for (size_t i = 0; i < headers->count; i++) {
        g_autofree char *name = g_ascii_strdown(headers->fields[i].name, -1);
        g_string_append_printf(names, "%s%s", i > 0 ? ";" : "", name);
        g_string_append_printf(text, "%s:", name);
        append_value(text, headers->fields[i].value);
        g_string_append_c(text, '\n');
    }
    g_string_append_printf(text, "\n%s\n%s", names->str, digest_format(&request->payload).text);
    return crypto_sha256(text->str, text->len);
}

/* Each part is authenticated under the result for the one before. */
static DigestText sign_chain(const char *secret, const char *const *parts)
{
    auto_wiped char *first = g_strconcat("AWS4", secret, NULL);
    Digest digest;
    HMAC(EVP_sha256(), first, (int)strlen(first), (const uint8_t *)*parts, strlen(*parts), digest.bytes,
         NULL);
    while (*++parts) {
        g_auto(Key) key;
        memcpy(&key, &digest, sizeof key);
        digest = crypto_hmac(&key, *parts, strlen(*parts));
    }
    return digest_format(&digest);
}

void sigv4_sign(const Sigv4Request *request, const AwsKey *key, HttpHeaders *headers)
{
    char moment[sizeof "20130524T000000Z"];
    time_t seconds = request->now_us / US_PER_SECOND;
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &(struct tm){ 0 }));
    http_headers_add(headers, "X-Amz-Date", moment);
    if (key->token)
        http_headers_add(headers, "X-Amz-Security-Token", key->token);

    g_autoptr(GString) names = g_string_new(NULL);
    Digest hash = hash_request(request, headers, names);
    g_autofree char *day = g_strndup(moment, DAY_DIGITS);
    g_autofree char *scope = g_strjoin("/", day, request->region, request->service, "aws4_request", NULL);
    g_autofree char *text = g_strjoin("\n", ALGORITHM, moment, scope, digest_format(&hash).text, NULL);
    const char *chain[] = { day, request->region, request->service, "aws4_request", text, NULL };
    http_headers_addf(headers, "Authorization", ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                      key->id, scope, names->str, sign_chain(key->secret, chain).text);
}
