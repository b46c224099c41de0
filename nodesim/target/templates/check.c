/* Replays vectors.h through firmware_step, and compares all of Io after each step.
 * It runs on any little-endian machine that has printf. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "firmware.h"
$board_stubs
#define IO_MEMBERS(X) $io_members

typedef enum { ROW_SET, ROW_EXPECT, ROW_STEP, ROW_END } RowKind;

typedef struct {
    RowKind kind;
    size_t offset; /* for ROW_STEP: the step index */
    size_t size;
    const char *bytes;
    int64_t value; /* used if bytes is NULL */
} VectorRow;

#define NUMBER(kind, field, value) \
    {kind, offsetof(Firmware, field), sizeof firmware.field, NULL, value},
#define BYTES(kind, field, text) {kind, offsetof(Firmware, field), sizeof text - 1, text, 0},
#define SET(field, value) NUMBER(ROW_SET, field, value)
#define EXPECT(field, value) NUMBER(ROW_EXPECT, field, value)
#define SET_BYTES(field, text) BYTES(ROW_SET, field, text)
#define EXPECT_BYTES(field, text) BYTES(ROW_EXPECT, field, text)
#define STEP(number, flops) {ROW_STEP, number, 0, NULL, flops},

static const VectorRow rows[] = {
#include "vectors.h"
    {ROW_END, 0, 0, NULL, 0}};

static Firmware expected;

static void write_row(Firmware *target, const VectorRow *row) {
    memcpy((char *)target + row->offset, row->bytes ? row->bytes : (const char *)&row->value, row->size);
}

/* Run one step. Return the name of the first mismatched member, or NULL. */
static const char *check_step(const VectorRow *row) {
    unsigned flops_before = firmware_flops;
    firmware_step(&firmware);
#define COMPARE(member) \
    if (memcmp(&firmware.member, &expected.member, sizeof firmware.member) != 0) return #member;
    IO_MEMBERS(COMPARE)
#ifdef FIRMWARE_UNCOUNTED
    flops_before -= (unsigned)row->value;
#endif
    return firmware_flops - flops_before == (unsigned)row->value ? NULL : "firmware_flops";
}

int main(void) {
    unsigned long steps = 0;
    memcpy(&expected, &firmware, sizeof firmware);
    for (const VectorRow *row = rows; row->kind != ROW_END; row++) {
        if (row->kind == ROW_STEP) {
            const char *mismatch = check_step(row);
            if (mismatch) {
                printf("step %lu: %s is not as recorded\n", steps, mismatch);
                return 1;
            }
            steps++;
        } else {
            write_row(&expected, row);
            if (row->kind == ROW_SET) write_row(&firmware, row);
        }
    }
    printf("%lu steps as recorded\n", steps);
    return 0;
}
