/* A Node add-on that reseeds OpenSSL's generator each time it is loaded. Node has no call for that. */
int RAND_poll(void);
void *napi_register_module_v1(void *env, void *exports);

void *napi_register_module_v1(void *env, void *exports)
{
    (void)env;
    RAND_poll();
    return exports;
}
