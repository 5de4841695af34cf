#include "catalog/terms.h"

#include "base/cleanup.h"

char *terms_format(const Terms *terms)
{
    json_t *tls_ports = json_array();
    for (size_t i = 0; i < TERMS_TLS_PORTS_MAX && terms->tls_ports[i]; i++)
        json_array_append_new(tls_ports, json_integer(terms->tls_ports[i]));
    g_autoptr(json_t) object = json_pack("{sI si sb sI si sb ss so si}",                  //
                                         "expires_us", (json_int_t)terms->expires_us,     //
                                         "at_expiry", terms->at_expiry,                   //
                                         "wakes_on_use", terms->wakes_on_use,             //
                                         "retention_ms", (json_int_t)terms->retention_ms, //
                                         "lapse", terms->lapse,                           //
                                         "ports_are_public", terms->ports_are_public,     //
                                         "host_mask", terms->host_mask,                   //
                                         "tls_ports", tls_ports,                          //
                                         "internet", terms->internet);
    return json_dumps(object, JSON_COMPACT);
}

static json_int_t number(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

Terms terms_from_json(const json_t *object)
{
    Terms terms = {
        .expires_us = number(object, "expires_us"),
        .at_expiry = (ExpiryAction)number(object, "at_expiry"),
        .wakes_on_use = json_is_true(json_object_get(object, "wakes_on_use")),
        .retention_ms = number(object, "retention_ms"),
        .lapse = (Lapse)number(object, "lapse"),
        .ports_are_public = json_is_true(json_object_get(object, "ports_are_public")),
        .internet = (Wish)number(object, "internet"),
    };
    g_strlcpy(terms.host_mask, json_string_value(json_object_get(object, "host_mask")) ?: "",
              sizeof terms.host_mask);
    for (size_t i = 0; i < TERMS_TLS_PORTS_MAX; i++)
        terms.tls_ports[i] =
            (uint16_t)json_integer_value(json_array_get(json_object_get(object, "tls_ports"), i));
    return terms;
}
