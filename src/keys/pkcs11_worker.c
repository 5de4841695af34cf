/* One call on a token. The data key is sealed there with AES-GCM, under a key that never leaves it. */
#include "keys/pkcs11.h"

#include "base/fs.h"
#include "keys/command.h"

#include <dlfcn.h>
#include <p11-kit/pkcs11.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define SLOTS_MAX 1024
#define NONCE_BYTES 12
#define TAG_BYTES 16

typedef struct {
    uint8_t nonce[NONCE_BYTES];
    uint8_t body[sizeof(Key) + TAG_BYTES];
} Sealed;

typedef struct {
    CK_FUNCTION_LIST *api;
    CK_SESSION_HANDLE handle;
    CK_OBJECT_HANDLE key;
    const char *purpose;
} Session;

static bool check(CK_RV result, const char *step, GError **error)
{
    switch (result) {
    case CKR_OK:
        return true;
    case CKR_PIN_INCORRECT:
    case CKR_PIN_INVALID:
    case CKR_PIN_LEN_RANGE:
        return fail(error, BERTH_ERROR_UNAUTHORIZED, "the token refused its PIN");
    case CKR_KEY_FUNCTION_NOT_PERMITTED:
        return fail(error, BERTH_ERROR_REVOKED, "the token does not let this key be used");
    default:
        return fail(error, BERTH_ERROR_UNAVAILABLE, "%s failed with PKCS#11 error 0x%lx", step, result);
    }
}

static bool load(Session *session, const char *module, GError **error)
{
    void *library = dlopen(module, RTLD_NOW | RTLD_LOCAL);
    CK_C_GetFunctionList list_functions = library ? dlsym(library, "C_GetFunctionList") : NULL;
    if (!list_functions) {
        fail(error, BERTH_ERROR_UNAVAILABLE, "cannot load the module: %s", dlerror());
        return false;
    }
    CK_C_INITIALIZE_ARGS locking = { .flags = CKF_OS_LOCKING_OK };
    return check(list_functions(&session->api), "C_GetFunctionList", error) &&
           check(session->api->C_Initialize(&locking), "C_Initialize", error);
}

static bool open_token(Session *session, const char *label, GError **error)
{
    CK_SLOT_ID slots[SLOTS_MAX];
    CK_ULONG count = SLOTS_MAX;
    if (!check(session->api->C_GetSlotList(CK_TRUE, slots, &count), "C_GetSlotList", error))
        return false;
    for (CK_ULONG i = 0; i < count; i++) {
        CK_TOKEN_INFO info;
        if (session->api->C_GetTokenInfo(slots[i], &info) != CKR_OK)
            continue;
        g_autofree char *its_label = g_strndup((const char *)info.label, sizeof info.label);
        if (g_str_equal(g_strchomp(its_label), label))
            return check(
                session->api->C_OpenSession(slots[i], CKF_SERIAL_SESSION, NULL, NULL, &session->handle),
                "C_OpenSession", error);
    }
    return fail(error, BERTH_ERROR_UNAVAILABLE, "no token with the label %s is present", label);
}

static bool log_in(const Session *session, const char *pin_file, GError **error)
{
    g_autoptr(GBytes) contents = fs_read(pin_file, PKCS11_PIN_MAX_BYTES, error);
    if (!contents)
        return false;
    char *pin = (char *)g_bytes_get_data(contents, NULL);
    CK_RV result = session->api->C_Login(session->handle, CKU_USER, (CK_UTF8CHAR *)pin, strcspn(pin, "\r\n"));
    return result == CKR_USER_ALREADY_LOGGED_IN || check(result, "C_Login", error);
}

static bool find_key(Session *session, char *label, GError **error)
{
    CK_OBJECT_CLASS class = CKO_SECRET_KEY;
    CK_KEY_TYPE type = CKK_AES;
    CK_ATTRIBUTE wanted[] = {
        { CKA_CLASS, &class, sizeof class },
        { CKA_KEY_TYPE, &type, sizeof type },
        { CKA_LABEL, label, strlen(label) },
    };
    CK_OBJECT_HANDLE found[2];
    CK_ULONG count = 0;
    const CK_FUNCTION_LIST *api = session->api;
    if (!check(api->C_FindObjectsInit(session->handle, wanted, G_N_ELEMENTS(wanted)), "C_FindObjectsInit",
               error) ||
        !check(api->C_FindObjects(session->handle, found, G_N_ELEMENTS(found), &count), "C_FindObjects",
               error) ||
        !check(api->C_FindObjectsFinal(session->handle), "C_FindObjectsFinal", error))
        return false;
    if (count == 0)
        return fail(error, BERTH_ERROR_REVOKED, "the token has no AES key with the label %s", label);
    session->key = found[0];
    return count == 1 ||
           fail(error, BERTH_ERROR_UNAVAILABLE, "the token has two keys with the label %s", label);
}

static CK_GCM_PARAMS parameters_for(const Session *session, Sealed *sealed)
{
    return (CK_GCM_PARAMS){
        sealed->nonce,  NONCE_BYTES, 8UL * NONCE_BYTES, (CK_BYTE *)session->purpose, strlen(session->purpose),
        8UL * TAG_BYTES
    };
}

static bool seal(const Session *session, Key *key, Sealed *sealed, GError **error)
{
    crypto_random(sealed->nonce, NONCE_BYTES);
    CK_GCM_PARAMS parameters = parameters_for(session, sealed);
    CK_MECHANISM gcm = { CKM_AES_GCM, &parameters, sizeof parameters };
    CK_ULONG size = sizeof sealed->body;
    return check(session->api->C_EncryptInit(session->handle, &gcm, session->key), "C_EncryptInit", error) &&
           check(session->api->C_Encrypt(session->handle, key->bytes, sizeof *key, sealed->body, &size),
                 "C_Encrypt", error);
}

static bool unseal(const Session *session, Sealed *sealed, Key *key, GError **error)
{
    CK_GCM_PARAMS parameters = parameters_for(session, sealed);
    CK_MECHANISM gcm = { CKM_AES_GCM, &parameters, sizeof parameters };
    /* Some tokens want room for the tag too. */
    uint8_t plain[sizeof sealed->body] = { 0 };
    CK_ULONG size = sizeof plain;
    bool opened =
        check(session->api->C_DecryptInit(session->handle, &gcm, session->key), "C_DecryptInit", error) &&
        check(session->api->C_Decrypt(session->handle, sealed->body, sizeof sealed->body, plain, &size),
              "C_Decrypt", error);
    memcpy(key, plain, sizeof *key);
    explicit_bzero(plain, sizeof plain);
    return opened;
}

/* Tokens disagree on the error for a wrong key, and some give the one for a fault of their own. If the key
 * opens a new value and still not this one, another key has taken its label. */
static bool unwrap(const Session *session, Sealed *sealed, Key *key, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (unseal(session, sealed, key, &failure))
        return true;
    Sealed probe;
    if (!seal(session, &(Key){ 0 }, &probe, NULL) || !unseal(session, &probe, &(Key){ 0 }, NULL))
        return fail_with(error, failure);
    return unseal(session, sealed, key, NULL) ||
           fail(error, BERTH_ERROR_REVOKED, "the key with this label is not the one that was used");
}

static bool read_input(void *value, size_t size, GError **error)
{
    char line[256];
    g_autoptr(GBytes) input = fgets(line, sizeof line, stdin) ? provider_decode(line) : NULL;
    if (!input || g_bytes_get_size(input) != size)
        return fail(error, BERTH_ERROR_INVALID, "expected the base64 of %zu bytes", size);
    memcpy(value, g_bytes_get_data(input, NULL), size);
    return true;
}

static bool answer(const Session *session, bool wraps, int output_fd, GError **error)
{
    g_auto(Key) key = { 0 };
    Sealed sealed;
    if (!(wraps ? read_input(&key, sizeof key, error) && seal(session, &key, &sealed, error)
                : read_input(&sealed, sizeof sealed, error) && unwrap(session, &sealed, &key, error)))
        return false;
    auto_wiped char *text =
        wraps ? provider_encode(&sealed, sizeof sealed) : provider_encode(&key, sizeof key);
    return dprintf(output_fd, "%s\n", text) > 0 || fail_errno(error, "cannot answer");
}

int pkcs11_worker_main(int argc, char **argv)
{
    KeyUse use = { 0 };
    if (argc != 7 || !id_parse("org_", argv[6], &use.org, NULL)) {
        fputs("the server runs this command\n", stderr);
        return EX_USAGE;
    }
    prctl(PR_SET_DUMPABLE, 0);
    /* Not MCL_FUTURE, under which the module's own allocations could fail. */
    (void)mlockall(MCL_CURRENT | MCL_ONFAULT);
    /* What a module prints must not mix with the answer. */
    int output_fd = dup(STDOUT_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);

    g_autofree char *purpose = key_use_purpose(&use);
    Session session = { .purpose = purpose };
    g_autoptr(GError) error = NULL;
    bool done = load(&session, argv[1], &error) && open_token(&session, argv[2], &error) &&
                log_in(&session, argv[3], &error) && find_key(&session, argv[5], &error) &&
                answer(&session, g_str_equal(argv[4], "wrap"), output_fd, &error);
    if (session.api)
        session.api->C_Finalize(NULL);
    if (done)
        return 0;
    fprintf(stderr, "%s\n", error->message);
    if (error_is(error, BERTH_ERROR_UNAUTHORIZED))
        return PKCS11_PIN_REFUSED;
    return error_is(error, BERTH_ERROR_REVOKED) ? KEY_COMMAND_REVOKED : EX_UNAVAILABLE;
}
