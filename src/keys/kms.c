/* AWS KMS. A key's name is only ever a value in a request's JSON: the operator alone says where that goes.
 *
 * What is stored is the key's ARN, a NUL, and KMS's ciphertext. So an alias that is moved to another key
 * takes effect at the next rotation, and does not look like a revocation meanwhile. */
#include "aws/client.h"
#include "base/cleanup.h"
#include "keys/provider.h"

#include <string.h>

#define PATIENCE_MS (2 * MS_PER_SECOND)
#define CONTEXT_NAME "berth:organization"

/* With these KMS says that the key is disabled, deleted, no longer ours to use, or not the right one. A
 * refusal of our credentials has other codes, and is an outage. */
static const char *const refusals[] = {
    "AccessDeniedException",    "DisabledException",
    "IncorrectKeyException",    "InvalidCiphertextException",
    "InvalidKeyUsageException", "KMSInvalidStateException",
    "NotFoundException",        NULL,
};

static void *kms_open(GHashTable *options, GError **error)
{
    /* Data keys pass through Jansson's own buffers. */
    json_set_alloc_funcs(malloc, wipe_and_free);
    return aws_client_new((AwsOptions){ "kms", g_hash_table_lookup(options, "region"),
                                        g_hash_table_lookup(options, "endpoint"), PATIENCE_MS },
                          error);
}

static void kms_close(void *client)
{
    aws_client_free(client);
}

static json_t *call(AwsClient *client, const Ctx *ctx, const char *action, const KeyUse *use,
                    const char *member, const void *data, size_t size, GError **error)
{
    auto_wiped char *encoded = provider_encode(data, size);
    g_autoptr(json_t) request =
        json_pack("{ss ss s{ss}}", "KeyId", use->key_name, member, encoded, "EncryptionContext", CONTEXT_NAME,
                  id_format("org_", &use->org).text);
    if (!request)
        return fail_null(error, BERTH_ERROR_CORRUPT, "the wrapped key is damaged");
    auto_wiped char *body = json_dumps(request, JSON_COMPACT);

    g_auto(HttpHeaders) headers = { 0 };
    g_autofree char *target = g_strconcat("TrentService.", action, NULL);
    http_headers_add(&headers, "Content-Type", "application/x-amz-json-1.1");
    http_headers_add(&headers, "X-Amz-Target", target);
    g_autoptr(AwsReply) reply =
        aws_call(client, ctx, &(AwsRequest){ "POST", "/", &headers, body, strlen(body) }, error);
    if (!reply)
        return NULL;
    if (reply->status != 200) {
        bool refused = reply->status < 500 && g_strv_contains(refusals, reply->code);
        aws_reply_fail(reply, refused ? BERTH_ERROR_REVOKED : BERTH_ERROR_UNAVAILABLE, error);
        return NULL;
    }
    json_t *answer = json_loads(aws_reply_text(reply), 0, NULL);
    explicit_bzero((char *)aws_reply_text(reply), g_bytes_get_size(reply->body));
    return answer ?: fail_null(error, BERTH_ERROR_PROTOCOL, "the answer to %s is not JSON", action);
}

static GBytes *take_blob(json_t *answer, const char *member, GError **error)
{
    GBytes *blob = provider_decode(json_string_value(json_object_get(answer, member)) ?: "");
    return blob ?: fail_null(error, BERTH_ERROR_PROTOCOL, "KMS's answer has no %s", member);
}

static GBytes *kms_wrap(void *client, const Ctx *ctx, const KeyUse *use, const Key *key, GError **error)
{
    g_autoptr(json_t) answer = call(client, ctx, "Encrypt", use, "Plaintext", key, sizeof *key, error);
    g_autoptr(GBytes) blob = answer ? take_blob(answer, "CiphertextBlob", error) : NULL;
    if (!blob)
        return NULL;
    const char *arn = json_string_value(json_object_get(answer, "KeyId")) ?: use->key_name;
    GString *wrapped = g_string_new_len(arn, (gssize)strlen(arn) + 1);
    g_string_append_len(wrapped, g_bytes_get_data(blob, NULL), (gssize)g_bytes_get_size(blob));
    return g_string_free_to_bytes(wrapped);
}

static GBytes *kms_unwrap(void *client, const Ctx *ctx, const KeyUse *use, GBytes *wrapped, GError **error)
{
    size_t size;
    const char *arn = g_bytes_get_data(wrapped, &size);
    size_t skip = size ? strnlen(arn, size) + 1 : 0;
    if (skip >= size)
        return fail_null(error, BERTH_ERROR_CORRUPT, "the wrapped key is damaged");
    g_autoptr(json_t) answer = call(client, ctx, "Decrypt", &(KeyUse){ arn, use->org }, "CiphertextBlob",
                                    arn + skip, size - skip, error);
    return answer ? take_blob(answer, "Plaintext", error) : NULL;
}

const ProviderType kms_provider = {
    .name = "aws-kms",
    .required = (const char *[]){ NULL },
    .optional = (const char *[]){ "region", "endpoint", NULL },
    .suits_tenants = true,
    .open = kms_open,
    .close = kms_close,
    .wrap = kms_wrap,
    .unwrap = kms_unwrap,
};
