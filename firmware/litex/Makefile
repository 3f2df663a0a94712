# The C driver as one of LiteX's software packages. LiteX's builder runs this in software/libamaranet.
include ../include/generated/variables.mak
include $(SOC_DIRECTORY)/software/common.mak

SOURCES = $(wildcard $(LIBAMARANET_DIRECTORY)/*.c $(LIBAMARANET_DIRECTORY)/../c/*.c)
# The driver's arithmetic needs these, which LiteX leaves out of its libcompiler_rt.
BUILTINS = extendsfdf2 truncdfsf2
OBJECTS = $(notdir $(SOURCES:.c=.o)) $(BUILTINS:=.o)

vpath %.c $(sort $(dir $(SOURCES))) $(COMPILER_RT_DIRECTORY)/lib/builtins
CFLAGS += -O2 -fbuiltin -ffunction-sections -fdata-sections
$(BUILTINS:=.o): CFLAGS += -Wno-missing-prototypes -fno-lto

libamaranet.a: $(OBJECTS)
	$(AR) crs $@ $^

%.o: %.c
	$(compile)

-include $(OBJECTS:.o=.d)
