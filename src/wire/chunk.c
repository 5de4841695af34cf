/* A sealed chunk is a version byte, a nonce, the encrypted body and a tag. The version is authenticated too.
 * The body is a byte that says how the rest is encoded, then the rest. */
#include "wire/chunk.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <openssl/evp.h>
#include <string.h>
#include <zstd.h>

#define NONCE_BYTES 12
#define TAG_BYTES 16
#define HEADER_BYTES (1 + NONCE_BYTES)
#define COMPRESSION_LEVEL 1
#define IDLE_TOOLS_MAX 8

enum {
    ENCODING_RAW,
    ENCODING_ZSTD
};

G_STATIC_ASSERT(HEADER_BYTES + 1 + TAG_BYTES <= CHUNK_OVERHEAD_BYTES);

/* These cost more to make than a small chunk does to seal. They are lent from a pool, so that there are as
 * many as calls at once, however many threads come and go. */
typedef struct {
    EVP_CIPHER_CTX *cipher;
    ZSTD_CCtx *compressor; /* these two are made on first use */
    ZSTD_DCtx *decompressor;
    uint8_t body[CHUNK_SEALED_MAX_BYTES];
} Tools;

static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static Tools *idle_tools[IDLE_TOOLS_MAX];
static size_t idle_count;

/* Only a lack of memory makes these calls fail. */
#define must(succeeded) ((succeeded) ? (void)0 : g_abort())

static Tools *tools_borrow(void)
{
    {
        hold_lock(&idle_lock);
        if (idle_count > 0)
            return idle_tools[--idle_count];
    }
    Tools *tools = g_new(Tools, 1);
    tools->cipher = EVP_CIPHER_CTX_new();
    tools->compressor = NULL;
    tools->decompressor = NULL;
    must(tools->cipher && EVP_CipherInit_ex(tools->cipher, EVP_aes_256_gcm(), NULL, NULL, NULL, true));
    return tools;
}

static void tools_return(Tools *tools)
{
    {
        hold_lock(&idle_lock);
        if (idle_count < IDLE_TOOLS_MAX) {
            idle_tools[idle_count++] = tools;
            return;
        }
    }
    EVP_CIPHER_CTX_free(tools->cipher);
    ZSTD_freeCCtx(tools->compressor);
    ZSTD_freeDCtx(tools->decompressor);
    g_free(tools);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tools, tools_return)

ChunkId chunk_id(const Key *key)
{
    struct {
        char purpose[16];
        Key key;
    } input = { "berth chunk id", *key };
    Digest digest = crypto_sha256(&input, sizeof input);
    key_wipe(&input.key);
    ChunkId id;
    memcpy(id.bytes, digest.bytes, sizeof id.bytes);
    return id;
}

ChunkIdText chunk_id_format(const ChunkId *id)
{
    ChunkIdText out;
    hex_encode(id->bytes, sizeof id->bytes, out.text);
    return out;
}

static ChunkIdText name_of(const Key *key)
{
    ChunkId id = chunk_id(key);
    return chunk_id_format(&id);
}

/* Up to but not including the tag. */
static void run_cipher(Tools *tools, bool encrypt, const Key *key, const uint8_t *header, const uint8_t *in,
                       size_t size, uint8_t *out)
{
    int written;
    must(EVP_CipherInit_ex(tools->cipher, NULL, NULL, key->bytes, header + 1, encrypt) &&
         EVP_CipherUpdate(tools->cipher, NULL, &written, header, 1) &&
         EVP_CipherUpdate(tools->cipher, out, &written, in, (int)size));
}

/* Returns the size of the body. */
static size_t encode_body(Tools *tools, const void *data, size_t size)
{
    if (!tools->compressor)
        must(tools->compressor = ZSTD_createCCtx());
    size_t compressed =
        ZSTD_compressCCtx(tools->compressor, tools->body + 1, size, data, size, COMPRESSION_LEVEL);
    if (!ZSTD_isError(compressed) && compressed < size) {
        tools->body[0] = ENCODING_ZSTD;
        return 1 + compressed;
    }
    tools->body[0] = ENCODING_RAW;
    memcpy(tools->body + 1, data, size);
    return 1 + size;
}

static bool decode_body(Tools *tools, size_t body_size, void *data, size_t *size)
{
    if (tools->body[0] == ENCODING_RAW && body_size - 1 <= CHUNK_MAX_BYTES) {
        *size = body_size - 1;
        memcpy(data, tools->body + 1, *size);
        return true;
    }
    if (tools->body[0] != ENCODING_ZSTD)
        return false;
    if (!tools->decompressor)
        must(tools->decompressor = ZSTD_createDCtx());
    *size = ZSTD_decompressDCtx(tools->decompressor, data, CHUNK_MAX_BYTES, tools->body + 1, body_size - 1);
    return !ZSTD_isError(*size);
}

size_t chunk_seal(const Key *key, const void *data, size_t size, uint8_t *sealed)
{
    g_assert(size <= CHUNK_MAX_BYTES);
    g_autoptr(Tools) tools = tools_borrow();
    size_t body_size = encode_body(tools, data, size);

    sealed[0] = CHUNK_FORMAT_VERSION;
    crypto_random(sealed + 1, NONCE_BYTES);
    run_cipher(tools, true, key, sealed, tools->body, body_size, sealed + HEADER_BYTES);
    uint8_t *tag = sealed + HEADER_BYTES + body_size;
    int written;
    must(EVP_CipherFinal_ex(tools->cipher, tag, &written) &&
         EVP_CIPHER_CTX_ctrl(tools->cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));
    return HEADER_BYTES + body_size + TAG_BYTES;
}

bool chunk_open(const Key *key, const uint8_t *sealed, size_t sealed_size, void *data, size_t *size,
                GError **error)
{
    if (sealed_size > 0 && sealed[0] > CHUNK_FORMAT_VERSION)
        return fail(error, BERTH_ERROR_UNSUPPORTED,
                    "chunk %s has format version %u, and this Berth reads up to %u: upgrade Berth",
                    name_of(key).text, sealed[0], CHUNK_FORMAT_VERSION);
    if (sealed_size <= HEADER_BYTES + TAG_BYTES || sealed_size > CHUNK_SEALED_MAX_BYTES)
        return fail(error, BERTH_ERROR_CORRUPT, "chunk %s has an impossible size", name_of(key).text);

    g_autoptr(Tools) tools = tools_borrow();
    size_t body_size = sealed_size - HEADER_BYTES - TAG_BYTES;
    run_cipher(tools, false, key, sealed, sealed + HEADER_BYTES, body_size, tools->body);
    void *tag = (void *)(sealed + HEADER_BYTES + body_size);
    int written;
    if (!EVP_CIPHER_CTX_ctrl(tools->cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, tag) ||
        !EVP_CipherFinal_ex(tools->cipher, tools->body + body_size, &written) ||
        !decode_body(tools, body_size, data, size))
        return fail(error, BERTH_ERROR_CORRUPT, "chunk %s is damaged", name_of(key).text);
    return true;
}
