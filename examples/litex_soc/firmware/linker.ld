/* All of it lies in main memory, where the BIOS copies it. The symbols that start with _ are for LiteX's crt0. */
INCLUDE generated/output_format.ld
INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS
{
    .text : { KEEP(*crt0*(.text)) *(.text .text.*) } > main_ram
    .rodata : ALIGN(8) { *(.rodata .rodata.* .srodata .srodata.*) } > main_ram
    .data : ALIGN(8) { _fdata = .; *(.data .data.* .sdata .sdata.*) . = ALIGN(8); _edata = .; } > main_ram
    .bss : ALIGN(8) { _fbss = .; *(.sbss .sbss.* .bss .bss.* COMMON) . = ALIGN(8); _ebss = .; } > main_ram
    .stack (NOLOAD) : ALIGN(256) { . += 32K; _fstack = .; free_memory = .; } > main_ram
    /DISCARD/ : { *(.eh_frame) }
}

_fdata_rom = _fdata;
free_memory_end = ORIGIN(main_ram) + LENGTH(main_ram);
