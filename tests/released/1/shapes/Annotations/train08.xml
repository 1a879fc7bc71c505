<annotation>
<filename>train08.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>11</xmin><ymin>33</ymin><xmax>50</xmax><ymax>59</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>83</xmin><ymin>25</ymin><xmax>113</xmax><ymax>66</ymax></bndbox></object>
</annotation>
