#include "oci/manifest.h"

#include "oci/bounds.h"
#include "oci/quote.h"
#include "oci/reference.h"

#include <string.h>

#define CHOICES_SHOWN 12

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

json_t *document_parse(GBytes *bytes, GError **error)
{
    size_t size;
    const char *data = g_bytes_get_data(bytes, &size);
    json_error_t fault;
    json_t *document = json_loadb(data ?: "", size, JSON_REJECT_DUPLICATES, &fault);
    if (!document)
        fail(error, BERTH_ERROR_INVALID, "it is not JSON: %s", quote(fault.text).text);
    return document;
}

bool document_is_index(const json_t *document)
{
    return json_is_array(json_object_get(document, "manifests"));
}

static bool descriptor_parse(const json_t *object, Descriptor *descriptor, GError **error)
{
    const json_t *size = json_object_get(object, "size");
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return fail(error, BERTH_ERROR_INVALID, "a descriptor has no size");
    descriptor->size = (uint64_t)json_integer_value(size);
    descriptor->is_foreign = json_array_size(json_object_get(object, "urls")) > 0;
    return oci_digest_parse(text_at(object, "digest"), &descriptor->digest, error);
}

static bool is_our_platform(const json_t *platform)
{
    const char *os = text_at(platform, "os"), *architecture = text_at(platform, "architecture");
    return (!*os || g_str_equal(os, "linux")) &&
           g_strv_contains((const char *[]){ "", "amd64", "x86_64", NULL }, architecture);
}

static char *platform_name(const json_t *platform)
{
    return g_strconcat(text_at(platform, "os"), "/", text_at(platform, "architecture"), NULL);
}

/* Collects a few distinct words for an error. */
static void note_choice(GPtrArray *choices, const char *text)
{
    Quote quoted = quote(text);
    if (*text && choices->len < CHOICES_SHOWN &&
        !g_ptr_array_find_with_equal_func(choices, quoted.text, g_str_equal, NULL))
        g_ptr_array_add(choices, g_strdup(quoted.text));
}

static GPtrArray *choices_new(void)
{
    return g_ptr_array_new_null_terminated(1, g_free, TRUE);
}

static bool fail_choosing(GError **error, BerthError code, const char *fault, const GPtrArray *choices)
{
    g_autofree char *list = g_strjoinv(", ", (char **)choices->pdata);
    return fail(error, code, "%s%s%s", fault, *list ? "; it has " : "", list);
}

static bool names_match(const char *given, const char *wanted)
{
    return g_str_equal(given, wanted) || reference_same_tag(given, wanted);
}

/* Sets the error, unless exactly one image was found. */
static bool check_found(bool any, bool several, const char *name, const GPtrArray *names, GError **error)
{
    if (several)
        return fail_choosing(error, BERTH_ERROR_INVALID, "it holds several images, so name one", names);
    g_autofree char *fault = name ? g_strconcat("it holds no image named ", quote(name).text, NULL) : NULL;
    return any || fail_choosing(error, BERTH_ERROR_NOT_FOUND, fault ?: "it holds no image", names);
}

static bool entry_has_name(const json_t *entry, const char *name, GPtrArray *names)
{
    const json_t *notes = json_object_get(entry, "annotations");
    const char *full = text_at(notes, "io.containerd.image.name");
    const char *tag = text_at(notes, "org.opencontainers.image.ref.name");
    note_choice(names, *full ? full : tag);
    return !name || names_match(full, name) || names_match(tag, name);
}

/* Lower is better: the oldest x86-64 level runs on every guest, and a named platform beats none. */
static int entry_rank(const json_t *entry)
{
    const json_t *platform = json_object_get(entry, "platform");
    const char *variant = text_at(platform, "variant");
    return !platform ? INT_MAX : *variant == 'v' ? (uint8_t)variant[1] : '1';
}

/* Not another name of the same image, nor another variant of it. */
static bool is_another_image(const json_t *one, const json_t *other)
{
    bool is_named = json_object_get(one, "annotations") || json_object_get(other, "annotations");
    return !g_str_equal(text_at(one, "digest"), text_at(other, "digest")) &&
           (is_named || entry_rank(one) == entry_rank(other));
}

bool index_choose(const json_t *index, const char *name, bool must_be_alone, Descriptor *chosen,
                  GError **error)
{
    g_autoptr(GPtrArray) names = choices_new();
    g_autoptr(GPtrArray) platforms = choices_new();
    const json_t *best = NULL, *entry;
    bool several = false;
    size_t i;
    json_array_foreach (json_object_get(index, "manifests"), i, entry) {
        const json_t *platform = json_object_get(entry, "platform");
        if (!entry_has_name(entry, name, names) || *text_at(entry, "artifactType"))
            continue;
        if (!is_our_platform(platform)) {
            g_autofree char *other = platform_name(platform);
            note_choice(platforms, other);
            continue;
        }
        several |= best && is_another_image(best, entry);
        if (!best || entry_rank(entry) < entry_rank(best))
            best = entry;
    }
    if (!best && platforms->len > 0)
        return fail_choosing(error, BERTH_ERROR_NOT_FOUND, "it has no image for linux/amd64", platforms);
    return check_found(best, several && must_be_alone, name, names, error) &&
           descriptor_parse(best, chosen, error);
}

const json_t *saved_choose(const json_t *list, const char *name, GError **error)
{
    g_autoptr(GPtrArray) names = choices_new();
    const json_t *found = NULL, *entry, *tag;
    bool several = false;
    size_t i, j;
    json_array_foreach (list, i, entry) {
        bool matches = !name;
        json_array_foreach (json_object_get(entry, "RepoTags"), j, tag) {
            note_choice(names, json_string_value(tag) ?: "");
            matches = matches || names_match(json_string_value(tag) ?: "", name);
        }
        several |= matches && found;
        found = matches ? entry : found;
    }
    return check_found(found, several, name, names, error) ? found : NULL;
}

static bool add_layer(const json_t *entry, GArray *layers, GError **error)
{
    const char *type = text_at(entry, "mediaType");
    if (g_str_has_suffix(type, "+encrypted"))
        return fail(error, BERTH_ERROR_INVALID, "its layers are encrypted, which is not supported");
    if (*type && !g_str_has_prefix(type, "application/vnd.oci.image.layer.") &&
        !g_str_has_prefix(type, "application/vnd.docker.image.rootfs."))
        return fail(error, BERTH_ERROR_INVALID, "it is not a container image: a layer is of type %s",
                    quote(type).text);
    Layer layer = { 0 };
    if (!descriptor_parse(entry, &layer.blob, error))
        return false;
    g_array_append_val(layers, layer);
    return true;
}

bool oci_manifest_parse(const json_t *manifest, Descriptor *config, GArray *layers, GError **error)
{
    static const char *const config_types[] = { "application/vnd.oci.image.config.v1+json",
                                                "application/vnd.docker.container.image.v1+json",
                                                "application/octet-stream", NULL };
    json_int_t version = json_integer_value(json_object_get(manifest, "schemaVersion"));
    if (version == 1)
        return fail(error, BERTH_ERROR_INVALID,
                    "its manifest is of schema 1, which is obsolete; push the image again with a newer tool");
    const json_t *pointer = json_object_get(manifest, "config"), *entry;
    if (version != 2 || !pointer)
        return fail(error, BERTH_ERROR_INVALID, "its manifest is not an OCI or Docker image's");
    if (!g_strv_contains(config_types, text_at(pointer, "mediaType")))
        return fail(error, BERTH_ERROR_INVALID,
                    "it is not a container image: its configuration is of type %s",
                    quote(text_at(pointer, "mediaType")).text);
    size_t i;
    json_array_foreach (json_object_get(manifest, "layers"), i, entry)
        if (!add_layer(entry, layers, error))
            return false;
    return descriptor_parse(pointer, config, error);
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static bool check_setting_size(const char *key, size_t size, GError **error)
{
    return size <= OCI_SETTING_MAX_BYTES ||
           fail(error, BERTH_ERROR_TOO_LARGE, "%s in its configuration has more than %d KiB", key,
                (int)(OCI_SETTING_MAX_BYTES / KIB));
}

static bool take_text(const json_t *settings, const char *key, char **text, GError **error)
{
    *text = g_strdup(text_at(settings, key));
    const json_t *value = json_object_get(settings, key);
    if (!is_absent(value) && !json_is_string(value))
        return fail(error, BERTH_ERROR_INVALID, "%s in its configuration is not a string", key);
    return check_setting_size(key, strlen(*text), error);
}

/* Docker also takes one string for a list. */
static bool take_list(const json_t *settings, const char *key, char ***list, GError **error)
{
    const json_t *value = json_object_get(settings, key);
    size_t count = json_is_string(value) ? 1 : json_array_size(value);
    bool is_sound = is_absent(value) || json_is_array(value) || json_is_string(value);
    *list = g_new0(char *, count + 1);
    size_t size = 0;
    for (size_t i = 0; is_sound && i < count; i++) {
        (*list)[i] = g_strdup(json_string_value(json_array_get(value, i) ?: value));
        is_sound = (*list)[i] != NULL;
        size += strlen((*list)[i] ?: "") + 1;
    }
    if (!is_sound)
        return fail(error, BERTH_ERROR_INVALID, "%s in its configuration is not a list of strings", key);
    return check_setting_size(key, size, error);
}

/* A name with no value unsets a variable in Docker, and here there is none to unset. */
static void drop_bare_names(char **env)
{
    char **kept = env;
    for (; *env; env++) {
        if (**env != '=' && strchr(*env, '='))
            *kept++ = *env;
        else
            g_free(*env);
    }
    *kept = NULL;
}

static bool take_diff_ids(const json_t *document, GArray *layers, GError **error)
{
    const json_t *ids = json_object_get(json_object_get(document, "rootfs"), "diff_ids");
    if (layers->len > OCI_LAYERS_MAX)
        return fail(error, BERTH_ERROR_TOO_LARGE, "it has more than %u layers", OCI_LAYERS_MAX);
    if (json_array_size(ids) != layers->len)
        return fail(error, BERTH_ERROR_INVALID, "its manifest lists %u layers, but its configuration %zu",
                    layers->len, json_array_size(ids));
    for (guint i = 0; i < layers->len; i++)
        if (!oci_digest_parse(json_string_value(json_array_get(ids, i)) ?: "",
                              &g_array_index(layers, Layer, i).diff_id, error))
            return false;
    return true;
}

bool oci_config_parse(const json_t *document, OciConfig *config, GArray *layers, GError **error)
{
    if (!is_our_platform(document)) {
        g_autofree char *platform = platform_name(document);
        return fail(error, BERTH_ERROR_INVALID, "it is for %s; build or pull it with --platform linux/amd64",
                    quote(platform).text);
    }
    const json_t *settings = json_object_get(document, "config");
    if (!take_diff_ids(document, layers, error) || !take_list(settings, "Env", &config->env, error))
        return false;
    drop_bare_names(config->env);
    return take_text(settings, "User", &config->user, error) &&
           take_text(settings, "WorkingDir", &config->workdir, error) &&
           take_list(settings, "Entrypoint", &config->entrypoint, error) &&
           take_list(settings, "Cmd", &config->cmd, error) &&
           take_list(settings, "Shell", &config->shell, error);
}

void oci_config_clear(OciConfig *config)
{
    g_free(config->digest);
    g_strfreev(config->env);
    g_free(config->user);
    g_free(config->workdir);
    g_strfreev(config->entrypoint);
    g_strfreev(config->cmd);
    g_strfreev(config->shell);
    *config = (OciConfig){ 0 };
}
