#include "gateway/dns.h"

#include "wire/codec.h"

#include <arpa/nameser.h>
#include <string.h>

#define FLAG_ANSWER 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define POINTER_TO_QUESTION (0xc000 | NS_HFIXEDSZ)
#define TTL_S 60

/* Joins the labels with dots. False if one holds a dot itself, which would make two names of one. */
static bool read_labels(Codec *in, char text[NS_MAXCDNAME], size_t *size)
{
    bool plain = true;
    for (uint8_t length = 0; codec_u8(in, &length), length > 0;) {
        codec_require(in, length <= NS_MAXLABEL && *size + length + 1 < NS_MAXCDNAME);
        if (in->failed)
            break;
        codec_raw(in, text + *size, length);
        plain &= !memchr(text + *size, '.', length);
        *size += length;
        text[(*size)++] = '.';
    }
    return plain;
}

static uint8_t read_question(Codec *in, DnsQuery *query)
{
    const uint8_t *start = in->in;
    char text[NS_MAXCDNAME];
    size_t size = 0;
    bool plain = read_labels(in, text, &size);
    uint16_t type = 0, class = 0;
    codec_u16(in, &type);
    codec_u16(in, &class);
    if (in->failed)
        return ns_r_formerr;
    query->question = start;
    query->question_size = (size_t)(in->in - start);
    if (type != ns_t_a || class != ns_c_in)
        return ns_r_noerror;
    query->wants_address = plain && host_name_parse(text, size, &query->name, NULL);
    return query->wants_address ? ns_r_noerror : ns_r_nxdomain;
}

bool dns_query_parse(const uint8_t *data, size_t size, DnsQuery *query)
{
    *query = (DnsQuery){ 0 };
    Codec in = codec_reader(data, size);
    uint16_t questions = 0;
    uint8_t other_counts[6];
    codec_u16(&in, &query->id);
    codec_u16(&in, &query->flags);
    codec_u16(&in, &questions);
    codec_raw(&in, other_counts, sizeof other_counts);
    if (in.failed || query->flags & FLAG_ANSWER)
        return false;
    query->rcode = query->flags & FLAG_OPCODE ? ns_r_notimpl
                   : questions != 1           ? ns_r_formerr
                                              : read_question(&in, query);
    return true;
}

static uint8_t *put_words(uint8_t *out, const uint16_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        *out++ = (uint8_t)(words[i] >> 8);
        *out++ = (uint8_t)words[i];
    }
    return out;
}

size_t dns_answer_write(const DnsQuery *query, uint32_t address, uint8_t out[DNS_MESSAGE_MAX_BYTES])
{
    uint16_t flags = FLAG_ANSWER | FLAG_RECURSION_AVAILABLE |
                     (query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED)) | query->rcode;
    const uint16_t header[] = { query->id, flags, query->question != NULL, query->wants_address, 0, 0 };
    const uint16_t record[] = { POINTER_TO_QUESTION, ns_t_a,        ns_c_in,          0, TTL_S,
                                sizeof address,      address >> 16, (uint16_t)address };
    uint8_t *end = put_words(out, header, G_N_ELEMENTS(header));
    if (query->question)
        end = mempcpy(end, query->question, query->question_size);
    if (query->wants_address)
        end = put_words(end, record, G_N_ELEMENTS(record));
    return (size_t)(end - out);
}
