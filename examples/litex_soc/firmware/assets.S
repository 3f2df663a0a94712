/* The files that classifier.py leaves in the output folder. */
    .section .rodata
    .global program_file, program_end, pictures, pictures_end

    .balign 4
program_file:
    .incbin "../../firmware_program.bin"
program_end:

    .balign 4
pictures:
    .incbin "../../firmware_pictures.bin"
pictures_end:
