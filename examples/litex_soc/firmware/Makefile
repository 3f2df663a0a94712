# LiteX's builder runs this in software/classifier, after it has made the libraries.
include ../include/generated/variables.mak
include $(SOC_DIRECTORY)/software/common.mak

OBJECTS = crt0.o main.o assets.o
LIBRARIES = $(foreach name,libamaranet libbase libc libcompiler_rt,../$(name)/$(name).a)

VPATH = $(CLASSIFIER_DIRECTORY) $(CPU_DIRECTORY)
CFLAGS += -I$(LIBAMARANET_DIRECTORY)

classifier.bin: classifier.elf
	$(OBJCOPY) -O binary $< $@

classifier.elf: linker.ld $(OBJECTS) $(LIBRARIES) ../include/generated/regions.ld
	$(CC) $(LDFLAGS) -T $< -N -Wl,--gc-sections -o $@ $(OBJECTS) -Wl,--start-group $(LIBRARIES) -Wl,--end-group

assets.o: ../../firmware_program.bin ../../firmware_pictures.bin

%.o: %.c
	$(compile)

%.o: %.S
	$(assemble)

-include $(OBJECTS:.o=.d)
