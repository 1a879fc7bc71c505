<annotation>
<filename>train05.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>12</xmin><ymin>30</ymin><xmax>41</xmax><ymax>69</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>80</xmin><ymin>19</ymin><xmax>112</xmax><ymax>67</ymax></bndbox></object>
</annotation>
