#include "oci/reference.h"

#include "oci/quote.h"

#include <string.h>

#define LOWER_ALNUM G_CSET_a_2_z G_CSET_DIGITS

/* Runs of letters and digits, joined by "/", ".", "_", "__" or dashes. */
static bool is_repository(const char *text)
{
    for (;;) {
        size_t run = strspn(text, LOWER_ALNUM);
        text += run;
        if (run == 0 || !*text)
            return run > 0;
        text += *text == '-' ? strspn(text, "-") : g_str_has_prefix(text, "__") ? 2 : !!strchr("/._", *text);
    }
}

static bool is_tag(const char *text)
{
    size_t size = strspn(text, LOWER_ALNUM G_CSET_A_2_Z "_.-");
    return size > 0 && size <= REFERENCE_TAG_MAX_BYTES && !text[size] && *text != '.' && *text != '-';
}

static bool is_registry(const char *text)
{
    Address address;
    return (g_ascii_isalnum(*text) || *text == '[') && address_parse(text, 443, &address, NULL) &&
           address.port != 0;
}

static bool parse_name(const char *name, Reference *reference, GError **error)
{
    if (strlen(name) > REFERENCE_NAME_MAX_BYTES)
        return fail(error, BERTH_ERROR_INVALID, "its name has more than %d bytes", REFERENCE_NAME_MAX_BYTES);
    const char *slash = strchrnul(name, '/');
    g_autofree char *first = g_ascii_strdown(name, slash - name);
    bool has_registry =
        *slash && (strpbrk(first, ".:") || g_str_equal(first, "localhost") || !g_str_has_prefix(name, first));
    const char *repository = has_registry ? slash + 1 : name;
    if (has_registry && !is_registry(first))
        return fail(error, BERTH_ERROR_INVALID, "its registry must be HOST or HOST:PORT");
    if (!is_repository(repository))
        return fail(error, BERTH_ERROR_INVALID,
                    "its name must be lower-case letters and digits, with \"/\", \".\", \"_\" or \"-\" "
                    "between them");

    bool is_default = !has_registry || g_str_equal(first, REFERENCE_DEFAULT_REGISTRY) ||
                      g_str_equal(first, "index." REFERENCE_DEFAULT_REGISTRY);
    g_strlcpy(reference->registry, is_default ? REFERENCE_DEFAULT_REGISTRY : first,
              sizeof reference->registry);
    g_snprintf(reference->repository, sizeof reference->repository, "%s%s",
               is_default && !strchr(repository, '/') ? "library/" : "", repository);
    return true;
}

static bool parse_parts(const char *text, Reference *reference, GError **error)
{
    if (strstr(text, "://") || *text == '/' || *text == '.')
        return fail(error, BERTH_ERROR_INVALID,
                    "write [REGISTRY/]NAME[:TAG][@DIGEST], which is neither a URL nor a path");
    const char *at = strchrnul(text, '@');
    if (*at && !oci_digest_parse(at + 1, &reference->digest, error))
        return false;

    g_autofree char *name = g_strndup(text, (size_t)(at - text));
    char *colon = strrchr(name, ':');
    if (colon && !strchr(colon, '/')) {
        if (!is_tag(colon + 1))
            return fail(error, BERTH_ERROR_INVALID,
                        "its tag must be 1 to %d letters, digits, \"_\", \".\" and \"-\", and not start with "
                        "the last two",
                        REFERENCE_TAG_MAX_BYTES);
        g_strlcpy(reference->tag, colon + 1, sizeof reference->tag);
        *colon = '\0';
    }
    return parse_name(name, reference, error);
}

bool reference_parse(const char *text, Reference *reference, GError **error)
{
    *reference = (Reference){ .tag = "latest" };
    return parse_parts(text, reference, error) ||
           fail_prefix(error, "%s is not an image reference", quote(text).text);
}

bool reference_same_tag(const char *a, const char *b)
{
    Reference one, other;
    return reference_parse(a, &one, NULL) && reference_parse(b, &other, NULL) &&
           g_str_equal(one.registry, other.registry) && g_str_equal(one.repository, other.repository) &&
           g_str_equal(one.tag, other.tag);
}
