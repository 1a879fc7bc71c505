<annotation>
<filename>train06.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>20</xmin><ymin>18</ymin><xmax>55</xmax><ymax>65</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>78</xmin><ymin>38</ymin><xmax>114</xmax><ymax>79</ymax></bndbox></object>
</annotation>
