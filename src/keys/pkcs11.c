#include "keys/pkcs11.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/gate.h"
#include "keys/command.h"

#include <string.h>

/* A token locks its user out after a few wrong PINs, and renewals would use those up in seconds. So a PIN is
 * tried by one call at a time until it has worked, and one that was refused is not tried again. */
typedef struct {
    const char *module, *token, *pin_file;
    Gate trial;

    pthread_mutex_t lock;
    Digest accepted, refused;
} Token;

static void token_close(void *self)
{
    Token *token = self;
    gate_clear(&token->trial);
    g_free(token);
}

static void *token_open(GHashTable *options, GError **error)
{
    Token *token = g_new(Token, 1);
    *token = (Token){ g_hash_table_lookup(options, "module"),
                      g_hash_table_lookup(options, "token"),
                      g_hash_table_lookup(options, "pin_file"),
                      { -1 },
                      PTHREAD_MUTEX_INITIALIZER };
    if (provider_check_path(options, "module", error) && provider_check_path(options, "pin_file", error) &&
        gate_init(&token->trial, 1, error))
        return token;
    token_close(token);
    return NULL;
}

static bool digest_pin(const Token *token, Digest *pin, GError **error)
{
    g_autoptr(GBytes) contents = fs_read(token->pin_file, PKCS11_PIN_MAX_BYTES, error);
    if (!contents)
        return false;
    size_t size;
    char *text = (char *)g_bytes_get_data(contents, &size);
    if (size == 0)
        return fail(error, BERTH_ERROR_PRECONDITION, "%s is empty", token->pin_file);
    *pin = crypto_sha256(text, size);
    explicit_bzero(text, size);
    return true;
}

static bool is_verdict(Token *token, const Digest *verdict, const Digest *pin)
{
    hold_lock(&token->lock);
    return digest_equal(verdict, pin);
}

static GBytes *call(Token *token, const Ctx *ctx, const char *verb, const KeyUse *use, GBytes *input,
                    GError **error)
{
    Digest pin;
    g_autoptr(GatePass) pass = NULL;
    if (!digest_pin(token, &pin, error) ||
        (!is_verdict(token, &token->accepted, &pin) && !(pass = gate_enter(&token->trial, ctx, error))))
        return NULL;
    if (is_verdict(token, &token->refused, &pin))
        return fail_null(error, BERTH_ERROR_UNAVAILABLE,
                         "the token refused its PIN, which is not tried again until its file changes or the "
                         "server restarts");

    const char *lead[] = { "berth", PKCS11_COMMAND, token->module, token->token, token->pin_file, NULL };
    int status = -1;
    GBytes *output = key_command_run(ctx, "/proc/self/exe", lead, verb, use, input, &status, error);
    hold_lock(&token->lock);
    if (status == 0 || status == KEY_COMMAND_REVOKED)
        token->accepted = pin;
    else if (status == PKCS11_PIN_REFUSED)
        token->refused = pin;
    return output;
}

static GBytes *token_wrap(void *token, const Ctx *ctx, const KeyUse *use, const Key *key, GError **error)
{
    g_autoptr(GBytes) plain = g_bytes_new_static(key, sizeof *key);
    return call(token, ctx, "wrap", use, plain, error);
}

static GBytes *token_unwrap(void *token, const Ctx *ctx, const KeyUse *use, GBytes *wrapped, GError **error)
{
    return call(token, ctx, "unwrap", use, wrapped, error);
}

const ProviderType pkcs11_provider = {
    .name = "pkcs11",
    .required = (const char *[]){ "module", "token", "pin_file", NULL },
    .optional = (const char *[]){ NULL },
    .suits_tenants = true,
    .open = token_open,
    .close = token_close,
    .wrap = token_wrap,
    .unwrap = token_unwrap,
};
