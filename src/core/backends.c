#include "core/backends.h"

Catalog *backends_open_catalog(const Config *config, GError **error)
{
    if (!config->catalog.url) {
        g_autofree char *path = g_build_filename(config->server.data_dir, DATA_DIR_CATALOG, NULL);
        return catalog_open_sqlite(path, error);
    }
    Catalog *catalog = catalog_open_postgres(config->catalog.url, config->catalog.connections, error);
    if (!catalog)
        fail_prefix(error, "catalog.url");
    return catalog;
}

static Objects *open_url(const Config *config, GError **error)
{
    g_autofree char *host = NULL;
    g_autofree char *path = g_filename_from_uri(config->store.url, &host, NULL);
    if (!path || host)
        return fail_null(error, BERTH_ERROR_INVALID, "expected file:///DIRECTORY");
    return objects_open_shared_directory(path, error);
}

Objects *backends_open_objects(const Config *config, GError **error)
{
    if (!config->store.url) {
        g_autofree char *path = g_build_filename(config->server.data_dir, DATA_DIR_STORE, NULL);
        return objects_open_directory(path, error);
    }
    Objects *objects = open_url(config, error);
    if (!objects)
        fail_prefix(error, "store.url");
    return objects;
}
