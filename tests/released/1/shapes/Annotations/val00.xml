<annotation>
<filename>val00.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>9</xmin><ymin>27</ymin><xmax>36</xmax><ymax>72</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>75</xmin><ymin>40</ymin><xmax>112</xmax><ymax>81</ymax></bndbox></object>
</annotation>
