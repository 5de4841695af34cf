/* No input opens as it is. Sealed, any comes back; and a body that is authentic but senseless is refused. */
#include "fuzz.h"
#include "wire/chunk.h"

#include <openssl/evp.h>
#include <string.h>

static const Key key = { { 1 } };
static uint8_t sealed[CHUNK_SEALED_MAX_BYTES], opened[CHUNK_MAX_BYTES];

/* As chunk_seal(), but takes the body as it comes, so that the decompressor meets it. */
static size_t seal_body(const uint8_t *body, int size)
{
    enum {
        HEADER = 13,
        TAG = 16
    };
    memset(sealed, CHUNK_FORMAT_VERSION, HEADER);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written;
    g_assert(EVP_EncryptInit(cipher, EVP_aes_256_gcm(), key.bytes, sealed + 1) &&
             EVP_EncryptUpdate(cipher, NULL, &written, sealed, 1) &&
             EVP_EncryptUpdate(cipher, sealed + HEADER, &written, body, size) &&
             EVP_EncryptFinal(cipher, sealed + HEADER + size, &written) &&
             EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG, sealed + HEADER + size));
    EVP_CIPHER_CTX_free(cipher);
    return HEADER + (size_t)size + TAG;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t opened_size;
    g_assert(!chunk_open(&key, data, size, opened, &opened_size, NULL));
    if (size == 0 || size > CHUNK_MAX_BYTES)
        return 0;

    g_assert(chunk_open(&key, sealed, chunk_seal(&key, data, size, sealed), opened, &opened_size, NULL));
    g_assert(opened_size == size && memcmp(opened, data, size) == 0);

    bool accepted = chunk_open(&key, sealed, seal_body(data, (int)size), opened, &opened_size, NULL);
    g_assert(accepted ? data[0] <= 1 && opened_size <= CHUNK_MAX_BYTES : data[0] != 0);
    return 0;
}
