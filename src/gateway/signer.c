#include "gateway/signer.h"

#include "base/crypto.h"
#include "gateway/certificates.h"
#include "http/tls.h"

#include <openssl/core_names.h>
#include <openssl/x509v3.h>
#include <string.h>

#define FORMAT_VERSION 1
#define CURVE "prime256v1"
#define POINT_BYTES 65
#define KEY_ID_BYTES 20
#define COMMON_NAME_MAX_BYTES 64
#define ROOT_LIFETIME_MS (MS_PER_DAY * 365 * 25)
/* For a guest whose clock is behind. */
#define BACKDATE_MS (2 * MS_PER_DAY)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIGNUM, BN_clear_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY_CTX, EVP_PKEY_CTX_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_EXTENSION, X509_EXTENSION_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ASN1_OCTET_STRING, ASN1_OCTET_STRING_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GENERAL_NAMES, GENERAL_NAMES_free)

/* The certificate's DER follows. */
typedef struct {
    uint8_t version;
    uint8_t scalar[32]; /* big-endian */
    uint8_t point[POINT_BYTES];
} Stored;

static const struct {
    const char *title, *constraints, *usage;
} kinds[] = {
    [CERTIFICATE_ROOT] = { "Berth root", "critical,CA:TRUE,pathlen:1", "critical,keyCertSign,cRLSign" },
    [CERTIFICATE_ISSUER] = { "Berth gateway", "critical,CA:TRUE,pathlen:0",
                             "critical,digitalSignature,keyCertSign,cRLSign" },
    [CERTIFICATE_LEAF] = { "Berth host", "critical,CA:FALSE", "critical,digitalSignature" },
};

EVP_PKEY *signer_new_key(GError **error)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", CURVE);
    return key ? key : fail_null(error, BERTH_ERROR_INTERNAL, "cannot make a key: %s", tls_take_reason());
}

static bool get_point(const EVP_PKEY *key, uint8_t point[POINT_BYTES])
{
    size_t size = 0;
    return EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY, point, POINT_BYTES, &size) &&
           size == POINT_BYTES;
}

/* An issuer's certificate is only written out, so it can do without the slow, decoded form of its key. */
static bool set_key(X509 *certificate, CertificateKind kind, EVP_PKEY *key, const uint8_t *point)
{
    if (kind != CERTIFICATE_ISSUER)
        return X509_set_pubkey(certificate, key);
    return X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(certificate), OBJ_nid2obj(NID_X9_62_id_ecPublicKey),
                                  V_ASN1_OBJECT, OBJ_nid2obj(NID_X9_62_prime256v1),
                                  OPENSSL_memdup(point, POINT_BYTES), POINT_BYTES);
}

static bool set_serial(X509 *certificate)
{
    uint8_t bytes[16];
    crypto_random(bytes, sizeof bytes);
    bytes[0] = (bytes[0] & 0x3f) | 0x40;
    return ASN1_STRING_set(X509_get_serialNumber(certificate), bytes, sizeof bytes);
}

/* No two authorities share a name, since some clients remember them by it. */
static bool set_names(X509 *certificate, const Signer *by, CertificateKind kind, const char *name,
                      const Digest *key_id)
{
    g_autofree char *title = g_strdup_printf("%s %.16s", kinds[kind].title, digest_format(key_id).text);
    const char *common = name && strlen(name) <= COMMON_NAME_MAX_BYTES ? name : title;
    X509_NAME *subject = X509_get_subject_name(certificate);
    return X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_ASC, (const uint8_t *)"Berth", -1, -1, 0) &&
           X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const uint8_t *)common, -1, -1, 0) &&
           X509_set_issuer_name(certificate, by ? X509_get_subject_name(by->certificate) : subject);
}

static bool set_validity(X509 *certificate, const Signer *by, CertificateKind kind)
{
    if (kind == CERTIFICATE_LEAF)
        return X509_set1_notBefore(certificate, X509_get0_notBefore(by->certificate)) &&
               X509_set1_notAfter(certificate, X509_get0_notAfter(by->certificate));
    int64_t lifetime_ms = kind == CERTIFICATE_ROOT ? ROOT_LIFETIME_MS : ISSUER_LIFETIME_MS;
    return X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATE_MS / MS_PER_SECOND) &&
           X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime_ms / MS_PER_SECOND);
}

static bool add_extension(X509 *certificate, int nid, const char *value)
{
    g_autoptr(X509_EXTENSION) extension = X509V3_EXT_conf_nid(NULL, NULL, nid, value);
    return extension && X509_add_ext(certificate, extension, -1);
}

static bool add_key_ids(X509 *certificate, const Signer *by, const Digest *key_id)
{
    g_autoptr(ASN1_OCTET_STRING) own = ASN1_OCTET_STRING_new();
    if (!own || !ASN1_OCTET_STRING_set(own, key_id->bytes, KEY_ID_BYTES))
        return false;
    AUTHORITY_KEYID above = { by ? (ASN1_OCTET_STRING *)X509_get0_subject_key_id(by->certificate) : own };
    return above.keyid && X509_add1_ext_i2d(certificate, NID_subject_key_identifier, own, 0, 0) == 1 &&
           X509_add1_ext_i2d(certificate, NID_authority_key_identifier, &above, 0, 0) == 1;
}

static bool add_alternative_name(X509 *certificate, const char *name)
{
    g_autoptr(ASN1_OCTET_STRING) address = a2i_IPADDRESS(name);
    g_autoptr(GENERAL_NAMES) names = GENERAL_NAMES_new();
    GENERAL_NAME *one = a2i_GENERAL_NAME(NULL, NULL, NULL, address ? GEN_IPADD : GEN_DNS, name, 0);
    return names && one && sk_GENERAL_NAME_push(names, one) &&
           X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0) == 1;
}

X509 *signer_certify(const Signer *by, CertificateKind kind, EVP_PKEY *key, const char *name, GError **error)
{
    uint8_t point[POINT_BYTES] = { 0 };
    bool has_point = get_point(key, point);
    Digest key_id = crypto_sha256(point, sizeof point);
    g_autoptr(X509) made = X509_new();
    bool done = has_point && made && X509_set_version(made, X509_VERSION_3) && set_serial(made) &&
                set_names(made, by, kind, name, &key_id) && set_validity(made, by, kind) &&
                set_key(made, kind, key, point) &&
                add_extension(made, NID_basic_constraints, kinds[kind].constraints) &&
                add_extension(made, NID_key_usage, kinds[kind].usage) &&
                (kind == CERTIFICATE_ROOT || add_extension(made, NID_ext_key_usage, "serverAuth")) &&
                add_key_ids(made, by, &key_id) && (!name || add_alternative_name(made, name)) &&
                X509_sign(made, by ? by->key : key, EVP_sha256());
    if (!done)
        return fail_null(error, BERTH_ERROR_INTERNAL, "cannot make a certificate: %s", tls_take_reason());
    return g_steal_pointer(&made);
}

GBytes *signer_encode(const Signer *signer, GError **error)
{
    int der_size = i2d_X509(signer->certificate, NULL);
    size_t size = sizeof(Stored) + (size_t)MAX(der_size, 0);
    auto_wiped Stored *stored = g_malloc(size);
    uint8_t *der = (uint8_t *)(stored + 1);
    stored->version = FORMAT_VERSION;
    g_autoptr(BIGNUM) scalar = NULL;
    if (der_size <= 0 || i2d_X509(signer->certificate, &der) != der_size ||
        !get_point(signer->key, stored->point) ||
        !EVP_PKEY_get_bn_param(signer->key, OSSL_PKEY_PARAM_PRIV_KEY, &scalar) ||
        BN_bn2binpad(scalar, stored->scalar, sizeof stored->scalar) < 0)
        return fail_null(error, BERTH_ERROR_INTERNAL, "cannot encode a key: %s", tls_take_reason());
    return wiped_bytes_new(stored, size);
}

static EVP_PKEY *restore_key(const Stored *stored)
{
    g_auto(Key) native = { 0 };
    g_autoptr(BIGNUM) scalar = BN_bin2bn(stored->scalar, sizeof stored->scalar, NULL);
    OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, CURVE, 0),
        OSSL_PARAM_construct_BN(OSSL_PKEY_PARAM_PRIV_KEY, native.bytes, sizeof native.bytes),
        OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (void *)stored->point, POINT_BYTES),
        OSSL_PARAM_construct_end(),
    };
    g_autoptr(EVP_PKEY_CTX) maker = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    EVP_PKEY *key = NULL;
    if (scalar && maker && BN_bn2nativepad(scalar, native.bytes, sizeof native.bytes) > 0 &&
        EVP_PKEY_fromdata_init(maker) > 0)
        EVP_PKEY_fromdata(maker, &key, EVP_PKEY_KEYPAIR, params);
    return key;
}

bool signer_decode(GBytes *encoded, Signer *signer, GError **error)
{
    size_t size;
    const Stored *stored = g_bytes_get_data(encoded, &size);
    if (size <= sizeof *stored || stored->version != FORMAT_VERSION)
        return fail(error, BERTH_ERROR_CORRUPT, "the certificate authority is not in a known format");

    const uint8_t *der = (const uint8_t *)(stored + 1);
    signer->certificate = d2i_X509(NULL, &der, (long)(size - sizeof *stored));
    signer->key = restore_key(stored);
    /* Asking for the key's id also fills OpenSSL's cache of extensions, before threads share it. */
    if (signer->certificate && signer->key && X509_check_private_key(signer->certificate, signer->key) &&
        X509_get0_subject_key_id(signer->certificate))
        return true;
    signer_clear(signer);
    return fail(error, BERTH_ERROR_CORRUPT, "the certificate authority is damaged: %s", tls_take_reason());
}

void signer_clear(Signer *signer)
{
    g_clear_pointer(&signer->key, EVP_PKEY_free);
    g_clear_pointer(&signer->certificate, X509_free);
}
