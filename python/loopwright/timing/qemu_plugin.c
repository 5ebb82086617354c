/* A QEMU plugin that adds up Cortex-M cycles along the instructions that the firmware executes.
 *
 * Python gives each instruction's cost (cortex_m4.py, cortex_m7.py). This adds what depends on the order of execution:
 * refills after branches, stalls on a result, and the wait for memory behind the chip's prefetch and caches. After each
 * control step it writes a line of "function:instructions:cycles" for what ran since the last one. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* QEMU's plugin interface, as far as it is used here. Debian ships no header for it. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
#if PLUGIN_VERSION >= 7
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(struct qemu_plugin_tb *, void *), void *);
#else
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct qemu_plugin_tb *));
#endif
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *, void (*)(unsigned, uint32_t, uint64_t, void *), int,
                                      int, void *);
#define NO_REGISTERS 0
#define READS_AND_WRITES 3
int qemu_plugin_version = PLUGIN_VERSION;

#define MAX_CACHE_LINES 512
#define RAM_START 0x20000000u
#define RAM_END 0x40000000u
#define MAX_FUNCTION_COUNT 4096

/* One for each halfword of flash, as written by trace.py. */
typedef struct {
    uint8_t size, cycles;
    int8_t stall_cycles; /* more or fewer cycles if the preceding instruction has just run */
    uint8_t ends_interval;
    uint32_t function;
} instruction_cost_t;

typedef struct {
    uint32_t lines[MAX_CACHE_LINES];
    int size;
} cache_t;

static instruction_cost_t *costs;
/* The table's header: the flash, then the fields of PipelineModel in trace.py. */
static struct {
    uint64_t origin, halfword_count;
    uint64_t refill_cycles, wait_states, line_bytes, code_line_count, data_line_count, has_prefetch, is_ram_cached;
} chip;
static FILE *report;
static struct {
    uint64_t instructions, cycles;
} totals[MAX_FUNCTION_COUNT];
static cache_t code_cache;
static cache_t data_cache;
static uint64_t current_cycle;
static uint64_t prefetch_end_cycle;
static uint32_t next_offset;
static uint32_t current_line;

/* A least-recently-used cache. Returns whether the line was in it. */
static int access_cache(cache_t *cache, uint32_t line)
{
    int index = 0;
    while (index < cache->size - 1 && cache->lines[index] != line + 1) {
        index++;
    }
    const int is_hit = cache->lines[index] == line + 1;
    memmove(cache->lines + 1, cache->lines, index * sizeof(uint32_t));
    cache->lines[0] = line + 1;
    return is_hit;
}

/* The next line is read while this one runs, so straight-line code waits only if it outruns the flash. */
static void fetch_line(uint32_t line)
{
    if (line == current_line) {
        return;
    }
    if (!access_cache(&code_cache, line)) {
        const int is_prefetched = chip.has_prefetch && line == current_line + 1;
        if (!is_prefetched) {
            current_cycle += chip.wait_states;
        } else if (prefetch_end_cycle > current_cycle) {
            current_cycle = prefetch_end_cycle;
        }
    }
    current_line = line;
    prefetch_end_cycle = current_cycle + chip.wait_states + 1;
}

static void write_report_line(void)
{
    for (int function = 0; function < MAX_FUNCTION_COUNT; function++) {
        if (totals[function].instructions) {
            fprintf(report, "%d:%llu:%llu ", function, (unsigned long long)totals[function].instructions,
                    (unsigned long long)totals[function].cycles);
        }
    }
    fputc('\n', report);
    fflush(report);
    memset(totals, 0, sizeof totals);
}

static void count_instruction(unsigned cpu, void *pointer)
{
    const instruction_cost_t *const cost = pointer;
    const uint32_t offset = 2 * (uint32_t)(cost - costs);
    const uint64_t start_cycle = current_cycle;
    (void)cpu;
    if (cost->ends_interval) {
        write_report_line();
    }
    current_cycle += offset == next_offset ? cost->stall_cycles : (int)chip.refill_cycles;
    fetch_line(offset / chip.line_bytes);
    fetch_line((offset + cost->size - 1) / chip.line_bytes);
    current_cycle += cost->cycles;
    next_offset = offset + cost->size;
    totals[cost->function].instructions++;
    totals[cost->function].cycles += current_cycle - start_cycle;
}

/* Data that is not in the cache waits for the memory, and delays the prefetch. */
static void count_data_access(unsigned cpu, uint32_t kind, uint64_t address, void *pointer)
{
    (void)cpu, (void)kind;
    const int is_flash = address - chip.origin < 2 * chip.halfword_count;
    const int is_cached_ram = chip.is_ram_cached && address >= RAM_START && address < RAM_END;
    if ((is_flash || is_cached_ram) && !access_cache(&data_cache, (uint32_t)(address / chip.line_bytes))) {
        current_cycle += chip.wait_states;
        prefetch_end_cycle += chip.wait_states + 1;
        totals[((const instruction_cost_t *)pointer)->function].cycles += chip.wait_states;
    }
}

#if PLUGIN_VERSION >= 7
static void instrument_block(struct qemu_plugin_tb *block, void *unused)
#else
static void instrument_block(uint64_t unused, struct qemu_plugin_tb *block)
#endif
{
    (void)unused;
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        struct qemu_plugin_insn *const instruction = qemu_plugin_tb_get_insn(block, i);
        const uint64_t halfword = (qemu_plugin_insn_vaddr(instruction) - chip.origin) / 2;
        if (halfword < chip.halfword_count) {
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, count_instruction, NO_REGISTERS, costs + halfword);
            qemu_plugin_register_vcpu_mem_cb(instruction, count_data_access, NO_REGISTERS, READS_AND_WRITES,
                                             costs + halfword);
        }
    }
}

/* Its arguments are costs=FILE and report=FILE. */
int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments)
{
    FILE *const table = count == 2 ? fopen(strchr(arguments[0], '=') + 1, "rb") : NULL;
    (void)information;
    if (!table || fread(&chip, sizeof chip, 1, table) != 1) {
        return 1;
    }
    code_cache.size = (int)chip.code_line_count;
    data_cache.size = (int)chip.data_line_count;
    costs = calloc(chip.halfword_count, sizeof *costs);
    report = fopen(strchr(arguments[1], '=') + 1, "w");
    if (!costs || !report || fread(costs, sizeof *costs, chip.halfword_count, table) != chip.halfword_count) {
        return 1;
    }
    fclose(table);
#if PLUGIN_VERSION >= 7
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument_block, NULL);
#else
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument_block);
#endif
    return 0;
}
