#include "store/keyring.h"

#include "base/fs.h"
#include "base/text.h"

#include <string.h>

/* The file holds the key as hex digits and a newline, so that it can be copied into a password manager. */
#define KEY_DIGITS (2 * sizeof(Key))
#define KEY_FILE_MAX_BYTES 4096

struct Keyring {
    Key key;
};

static bool create_key(const char *path, Key *key, GError **error)
{
    crypto_random(key, sizeof *key);
    char text[KEY_DIGITS + 1];
    hex_encode(key, sizeof *key, text);
    text[KEY_DIGITS] = '\n';
    bool written = fs_write(path, text, sizeof text, 0600, error);
    explicit_bzero(text, sizeof text);
    return written;
}

static bool read_key(const char *path, Key *key, GError **error)
{
    g_autoptr(GBytes) contents = fs_read(path, KEY_FILE_MAX_BYTES, error);
    if (!contents)
        return false;
    size_t size;
    char *text = (char *)g_bytes_get_data(contents, &size);
    bool valid = hex_decode(g_strstrip(text), key, sizeof *key);
    explicit_bzero(text, size);
    return valid ||
           fail(error, BERTH_ERROR_CORRUPT,
                "%s should hold a key of %zu hex digits: restore it from a backup", path, KEY_DIGITS);
}

Keyring *keyring_open_file(const char *path, bool may_create, GError **error)
{
    g_autoptr(Keyring) keyring = g_new0(Keyring, 1);
    g_autoptr(GError) unread = NULL;
    if (read_key(path, &keyring->key, &unread))
        return g_steal_pointer(&keyring);
    if (!error_is(unread, BERTH_ERROR_NOT_FOUND)) {
        fail_with(error, unread);
        return NULL;
    }
    if (!may_create)
        return fail_null(error, BERTH_ERROR_PRECONDITION,
                         "the key file %s is missing, and the stored data cannot be read without it: restore "
                         "it from a backup, or use another data directory",
                         path);
    return create_key(path, &keyring->key, error) ? g_steal_pointer(&keyring) : NULL;
}

void keyring_free(Keyring *keyring)
{
    key_wipe(&keyring->key);
    g_free(keyring);
}

static char *purpose_for(const Uuid *org)
{
    return g_strconcat("data key of organization ", id_format("", org).text, NULL);
}

GBytes *keyring_wrap(Keyring *keyring, const Ctx *ctx, const Uuid *org, const Key *key, GError **error)
{
    g_autofree char *purpose = purpose_for(org);
    return crypto_seal(&keyring->key, purpose, key, sizeof *key);
}

bool keyring_unwrap(Keyring *keyring, const Ctx *ctx, const Uuid *org, GBytes *wrapped, Key *key,
                    GError **error)
{
    g_autofree char *purpose = purpose_for(org);
    g_autoptr(GBytes) plain = crypto_open(&keyring->key, purpose, wrapped, error);
    if (!plain)
        return false;
    if (g_bytes_get_size(plain) != sizeof *key)
        return fail(error, BERTH_ERROR_CORRUPT, "the %s has the wrong size", purpose);
    memcpy(key, g_bytes_get_data(plain, NULL), sizeof *key);
    return true;
}
